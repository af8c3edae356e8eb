# Builds the plugin against the Slurm that is installed, and the launcher:
#   git archive --prefix=dlrun-0.2.0/ --output=dlrun-0.2.0.tar.gz HEAD
#   rpmbuild -tb dlrun-0.2.0.tar.gz
# docs/admin.md has the options that --define takes: slurm_include, headers and launcher.

%{!?slurm_include: %global slurm_include %{_includedir}}
%global slurm_number %(sed -En 's/^#define\\s+SLURM_VERSION_NUMBER\\s+(0x\\w+).*/\\1/p' %{slurm_include}/slurm/slurm*.h)
%if "%{slurm_number}" == ""
%{error:Slurm's headers are not in %{slurm_include}/slurm. Install slurm-devel, or give --define 'slurm_include DIR'.}
%endif
%global slurm_release %(printf %%d.%%02d $((%{slurm_number} >> 16)) $((%{slurm_number} >> 8 & 255)))
%global slurm_next %(printf %%d.%%02d $((%{slurm_number} >> 16)) $(((%{slurm_number} >> 8 & 255) + 1)))

%global debug_package %{nil}
# The path to the system's hwloc is there on purpose, to come before a user's LD_LIBRARY_PATH.
%global __brp_check_rpaths %{nil}

Name:           dlrun
Version:        0.2.0
Release:        1%{?dist}
Summary:        Starts distributed training: a rank per GPU, bound beside it
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cmake >= 3.20, make, pkgconfig
BuildRequires:  hwloc-devel, openssl-devel, libsodium-devel
%if %{undefined headers}
BuildRequires:  fmt-devel >= 8, json-devel, asio-devel, boost-devel
%endif
%if 0%{?rhel} == 8
BuildRequires:  gcc-toolset-11-gcc-c++
%else
BuildRequires:  gcc-c++ >= 11, libstdc++-static
%endif
Suggests:       openssl-libs

%description
The launcher, which takes torchrun's flags and needs no Slurm.

%package slurm%{slurm_release}
Summary:        dlrun's plugin for Slurm %{slurm_release}, which gives srun --dl-framework
Requires:       slurm >= %{slurm_release}, slurm < %{slurm_next}
Recommends:     dlrun = %{version}-%{release}
Provides:       dlrun-slurm = %{version}
Conflicts:      dlrun-slurm

%description slurm%{slurm_release}
The SPANK plugin and its line for plugstack.conf.

%prep
%setup -q

%build
%if 0%{?rhel} == 8
. /opt/rh/gcc-toolset-11/enable
%endif
cmake -S . -B build -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_LIBDIR=%{_lib} \
    -DCMAKE_INSTALL_DOCDIR=share/doc/dlrun -DDLRUN_SLURM_CONF_DIR=%{_sysconfdir}/slurm \
    -DSLURM_INCLUDE_DIR=%{slurm_include} %{?headers:-DCMAKE_INCLUDE_PATH=%{headers}} \
    %{?launcher:-DDLRUN_LAUNCHER=%{launcher} -DDLRUN_LICENSES=$(dirname %{launcher})/THIRD-PARTY-LICENSES}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build --strip

%files
%{_bindir}/dlrun
%{_datadir}/bash-completion/completions/dlrun
%{_mandir}/man1/dlrun.1*
%{_mandir}/man5/dlrun.conf.5*
%doc %{_datadir}/doc/dlrun

%files slurm%{slurm_release}
%dir %{_libdir}/slurm
%{_libdir}/slurm/spank_dl.so
%{_mandir}/man7/spank_dl.7*
%config(noreplace) %{_sysconfdir}/slurm/plugstack-dlrun.conf
%dir %{_sysconfdir}/slurm/plugstack.conf.d
%{_sysconfdir}/slurm/plugstack.conf.d/dlrun.conf
