// fmt's compiled part, built from its installed headers, since distributions ship it only as a shared library.
#include <fmt/format-inl.h>

// Those of the templates that fmt declares extern which formatting with char needs.
FMT_BEGIN_NAMESPACE
namespace detail {

template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
#if FMT_VERSION / 10000 == 10
template void vformat_to<char>(buffer<char>&, string_view, vformat_args<>::type, locale_ref);
#endif

}  // namespace detail
FMT_END_NAMESPACE
