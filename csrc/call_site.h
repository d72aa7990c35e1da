// Custom calls bound to their targets, ready for generated code to invoke.
#ifndef XLA_PY_CALL_SITE_H_
#define XLA_PY_CALL_SITE_H_

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ffi_api.h"
#include "ffi_dictionary.h"
#include "packing.h"
#include "xla_py/context.h"

namespace xla_py {

// `Site::Call(context, buffers)` fails by throwing; no exception may unwind into generated code.
template <class Site>
struct CallSite : XlaPyCallSite {
  CallSite() : XlaPyCallSite{Invoke} {}
  CallSite(const CallSite&) = delete;

  static int32_t Invoke(const XlaPyCallSite* site, XlaPyContext* context, void** buffers) {
    const auto fail = [&](std::string_view message, StatusCode code) {
      __atomic_store_n(&context->failure_code, static_cast<int32_t>(code), __ATOMIC_RELAXED);
      context->fail(context, site, message.data(), message.size());
      return XLA_PY_FAILED;
    };
    try {
      static_cast<const Site*>(site)->Call(context, buffers);
      return XLA_PY_OK;
    } catch (const ffi::Failure& failure) {
      return fail(failure.what(), failure.code);
    } catch (const std::exception& error) {
      return fail(error.what(), StatusCode::kNone);
    }
  }
};

using SitePointer = std::shared_ptr<const XlaPyCallSite>;

// For API versions 1 to 3, whose targets get bare pointers.
SitePointer BindUntyped(void* function, int api_version, int64_t operand_leaves, bool tuple_result,
                        std::string opaque);

using TypedTarget = std::variant<ffi::Handler*, ffi::Bundle, const ffi::Builtin*>;

// For API version 4, whose targets get a call frame. Throws if the target fails to instantiate.
SitePointer BindTyped(TypedTarget target, std::vector<BufferType> operands,
                      std::vector<BufferType> results, std::vector<Attribute> attributes);

// For a target that was written for XLA. This is `site` itself if no buffer needs packing.
SitePointer WithPacking(SitePointer site, Packing packing);

}  // namespace xla_py

#endif  // XLA_PY_CALL_SITE_H_
