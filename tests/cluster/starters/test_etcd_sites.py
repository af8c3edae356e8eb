"""etcd as sites run it, on this Debian's release and on sid's: TLS, users and several members."""

import re
import time
import uuid

import pytest

from certificates import DIRECTORY as PKI
from etcd import ROOT_PASSWORD, Etcd, etcd_program, three_members
from etcd_job import Job

pytestmark = pytest.mark.launcher

PASSWORD = 'a "long", odd=one'
CA = "ca_cert=pki/ca.pem"
TLS = f"{CA},ssl_cert=pki/client.pem,ssl_cert_key=pki/client.key"
USER = "user=ada,password_file=password"
SECURE, PLAIN = "head:2379", "head:2381"
TOKEN_SECONDS = 3


@pytest.fixture(scope="module", params=["debian", "current"])
def program(request):
    return etcd_program(request.param)


@pytest.fixture(scope="module")
def secure(_bare_hosts, program):
    """At SECURE. It asks for a client certificate and a password, and its tokens soon expire."""
    keys = f"pub-key={PKI}/tokens.pub,priv-key={PKI}/tokens.key"
    tokens = f"--auth-token=jwt,{keys},sign-method=RS256,ttl={TOKEN_SECONDS}s"
    _bare_hosts.write("password", f"\ufeff{PASSWORD}\r\n", mode=0o600)
    with Etcd(_bare_hosts, program, tls=True, flags=[tokens]) as server:
        server.require_login("ada", PASSWORD, "/dlrun/")
        yield server


@pytest.fixture(scope="module")
def plain(_bare_hosts, program):
    with Etcd(_bare_hosts, program, port=2381) as server:
        yield server


def new_name():
    return uuid.uuid4().hex


def run(hosts, endpoint, conf="", *words, env=None):
    flags = ["--rdzv-backend=etcd", f"--rdzv-endpoint={endpoint}", f"--rdzv-id={new_name()}"]
    flags.append(f"--rdzv-conf=join_timeout=10,{conf}".rstrip(","))
    env = {"DLRUN_SECRET": "secret", **(env or {})}
    return hosts.run(["dlrun", *flags, *(words or ["echo", "ran"])], "n1", env=env)


def assert_ran(result, stderr=""):
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", stderr)


def test_a_job_outlasts_its_tokens_and_its_coordinator(hosts, secure):
    with Job(hosts, secure, new_name(), f"https://{SECURE}", f"{TLS},{USER}") as job:
        job.start_all(2, "--nnodes=1:2")
        job.kill("n1")  # Its lease lasts longer than n2's token.
        assert job.await_ranks(1) == (["n2"], {(1, 1)})
        assert "n2 takes over as coordinator from n1" in job.complete()
        assert job.stored("job")["exit_code"] == 0


@pytest.mark.parametrize(
    ("endpoint", "conf"),
    [
        ("head", f"protocol=HTTPS,{TLS},{USER}"),
        (SECURE, f"cacert=pki/ca.pem,cert=pki/client.pem,key=pki/client.key,{USER}"),
        (f"https://n2:2379/, https://{SECURE}/", f"{TLS},{USER}"),
        (f"https://n2,{SECURE}", f"{TLS},{USER}"),
        (f"n2,http://{PLAIN}", ""),
        (f"http://{SECURE},http://{PLAIN}", ""),
    ],
)
def test_endpoints_and_settings_as_people_write_them(hosts, secure, plain, endpoint, conf):
    assert_ran(run(hosts, endpoint, conf))


def test_paddles_master_takes_several_members_and_tls(hosts, secure):
    flags = ["--framework=paddle", f"--master=etcd://n2:2379,{SECURE}", f"--job_id={new_name()}"]
    command = ["dlrun", *flags, f"--rdzv-conf={TLS},{USER}", "echo", "ran"]
    assert_ran(hosts.run(command, env={"DLRUN_SECRET": "secret"}))


def test_the_hosts_own_cas_and_a_certificate_with_its_key(hosts, secure):
    hosts.run("cat pki/client.pem pki/client.key >both.pem", check=True)
    assert_ran(run(hosts, SECURE, f"cert=both.pem,{USER}", env={"SSL_CERT_FILE": "pki/ca.pem"}))


def test_a_password_in_the_variable_reaches_no_check_or_rank(hosts, secure):
    words = ["--check-command=env >variables", "sh", "-c", "env >>variables; echo ran"]
    env = {"DLRUN_ETCD_PASSWORD": PASSWORD}
    assert_ran(run(hosts, SECURE, f"{TLS},user=ada", *words, env=env))
    seen = hosts.outside("variables").read_text()
    assert (seen.count("\nLOGNAME="), PASSWORD in seen) == (2, False)


def test_a_password_that_etcd_does_not_ask_for_is_mentioned(hosts, plain):
    notice = f"dlrun: etcd at {PLAIN} asks for no password, so the user 'ada' has no effect\n"
    assert_ran(run(hosts, PLAIN, "user=ada,password=word"), notice)


def test_proxy_variables_change_nothing(hosts, secure, plain):
    names = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
    env = dict.fromkeys(names, "http://n3:3128")
    assert_ran(run(hosts, PLAIN, env=env))
    assert_ran(run(hosts, SECURE, f"{TLS},{USER}", env=env))


def test_only_a_run_with_tls_loads_openssl(hosts, secure, plain):
    env = {"LD_DEBUG": "files"}
    results = [
        hosts.run("dlrun true", env=env),
        run(hosts, PLAIN, "", "true", env=env),
        run(hosts, SECURE, f"{TLS},{USER}", "true", env=env),
    ]
    assert [result.returncode for result in results] == [0, 0, 0]
    loaded = [bool(re.search("file=lib(ssl|crypto)", result.stderr)) for result in results]
    assert loaded == [False, False, True]


def test_without_openssl_only_tls_is_refused(hosts, secure, plain):
    hosts.run("mkdir -p broken; touch broken/libssl.so.{3,1.1}", check=True)
    env = {"LD_LIBRARY_PATH": "broken"}
    assert_ran(run(hosts, PLAIN, env=env))
    result = run(hosts, SECURE, f"{TLS},{USER}", env=env)
    assert result.returncode == 125
    assert "n1 has no usable libssl.so.3 or libssl.so.1.1; install libssl3" in result.stderr


def client(name, key=None):
    return f"{CA},ssl_cert=pki/{name}.pem,ssl_cert_key=pki/{key or name}.key"


FAILURES = {
    "wrong CA": (SECURE, "ca_cert=pki/other-ca.pem", 2, "not trusted by the CA in .*ca_cert=FILE"),
    "no CA": (f"https://{SECURE}", "", 2, "not trusted by this host's CAs.*ca_cert=FILE"),
    "missing CA": (SECURE, "ca_cert=none", 2, "CA certificate for etcd in 'none'.*No such file"),
    "not a CA": (SECURE, "ca_cert=password", 2, "ca_cert a certificate in PEM form"),
    "no certificate": (SECURE, CA, 2, "asks for a client certificate; give --rdzv-conf ssl_cert="),
    "stranger": (SECURE, client("stranger"), 2, "does not accept the client certificate in 'pki/"),
    "common name": (SECURE, client("named"), 2, "Common Name.*ssl_cert one with no CN"),
    "wrong key": (SECURE, client("client", "named"), 2, "the client certificate's key"),
    "locked key": (SECURE, client("client", "locked"), 2, "with no passphrase"),
    "no user": (SECURE, TLS, 125, "asks for a user and a password; give --rdzv-conf user=NAME"),
    "no password": (SECURE, f"{TLS},user=ada", 2, "'ada' has no password.*DLRUN_ETCD_PASSWORD"),
    "no password file": (SECURE, f"{TLS},{USER}s", 2, "password in 'passwords'.*No such file"),
    "wrong password": (SECURE, f"{TLS},user=ada,password=x", 125, "'ada' with this password"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_names_its_cause_and_the_fix(hosts, secure, plain, case):
    endpoint, conf, status, message = FAILURES[case]
    result = run(hosts, endpoint, conf)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), result
    assert re.search(message, result.stderr), result.stderr


@pytest.mark.parametrize(
    ("endpoint", "conf", "advice"),
    [(SECURE, "", f"https://{SECURE}"), (PLAIN, f",{CA}", f"http://{PLAIN}")],
)
def test_the_other_scheme_is_suggested(hosts, secure, plain, endpoint, conf, advice):
    result = run(hosts, endpoint, f"join_timeout=1{conf}")
    assert result.returncode in (2, 124)
    assert f"give --rdzv-endpoint={advice}" in result.stderr


def test_a_certificate_must_be_for_the_name_or_address_that_was_given(hosts, secure):
    def run_on_head(host):
        flags = f"--rdzv-endpoint={host} --rdzv-id={new_name()} --rdzv-conf={TLS},{USER}"
        return hosts.run(f"DLRUN_SECRET=secret dlrun --rdzv-backend=etcd {flags} echo ran")

    assert_ran(run_on_head("127.0.0.1"))
    for host in ("localhost", "127.0.0.2"):
        result = run_on_head(host)
        assert result.returncode == 2
        assert f"its certificate is not for {host}; give --rdzv-endpoint a name" in result.stderr


def test_the_advice_for_a_missing_permission_works(hosts, secure):
    conf = f"{TLS},{USER},etcd_prefix=/team"
    refused = run(hosts, SECURE, conf)
    assert refused.returncode == 125
    assert "does not let the user 'ada' read and write below /team/" in refused.stderr
    advice = refused.stderr.partition("have an admin run: ")[2].replace("ROLE", "ada").split()
    login = [f"--endpoints=https://{SECURE}", f"--user=root:{ROOT_PASSWORD}"]
    files = ["--cacert=pki/ca.pem", "--cert=pki/client.pem", "--key=pki/client.key"]
    hosts.run([*advice, *login, *files], check=True)
    assert_ran(run(hosts, SECURE, conf))


@pytest.mark.parametrize("fault", [Etcd.stop, Etcd.freeze])
def test_ranks_run_on_when_the_member_in_use_is_lost(hosts, program, fault):
    ttl = 8
    with three_members(hosts, program) as members:
        endpoints = ",".join(member.address for member in members)
        with Job(hosts, members[2], new_name(), endpoints, f"ttl={ttl}") as job:
            job.start_all(2, "--nnodes=2")
            peers = hosts.run("ss -Htn state established", "n1", check=True).stdout
            assert ":2401" in peers, "the first member is the one in use"
            fault(members[0])
            time.sleep(ttl)  # Without word from etcd, every node would have killed its ranks.
            assert job.complete() == ""
            assert (job.stored("job")["starts"], job.stored("job")["exit_code"]) == (1, 0)
