// Binds an exported module's custom calls, as `runtime/call_site.py` does in Python.
#include <vector>

#include "call_site.h"
#include "model.h"
#include "xla_py/custom_call.h"

namespace xla_py::exported {
namespace {

constexpr int kTypedFfi = 4;

std::vector<BufferType> TypesOf(Span<SiteBuffer> buffers) {
  std::vector<BufferType> types;
  for (const auto& [dtype, dims] : buffers) {
    types.push_back({static_cast<ffi::DataType>(dtype), {dims.begin(), dims.end()}});
  }
  return types;
}

std::vector<Attribute> AttributesOf(Span<SiteAttribute> entries) {
  std::vector<Attribute> attributes;
  for (const SiteAttribute& entry : entries) {
    attributes.push_back({String(entry.name), static_cast<ffi::AttributeKind>(entry.kind),
                          static_cast<ffi::DataType>(entry.dtype), static_cast<size_t>(entry.count),
                          String(entry.bytes), AttributesOf(entry.entries)});
  }
  return attributes;
}

bool IsForCpu(std::string platform) {
  for (char& letter : platform) letter |= 'a' - 'A';
  return platform == "host" || platform == "cpu";
}

void* UserTarget(const Model& model, const std::string& name) {
  for (const XlaPyTarget* target = model.user_targets(); target; target = target->next) {
    if (name == target->name && IsForCpu(target->platform)) {
      return reinterpret_cast<void*>(target->function);
    }
  }
  throw ffi::Failure("nothing in this program registers the custom-call target \"" + name + "\"");
}

SitePointer BindToTarget(const Model& model, const Site& site) {
  const std::string name = String(site.target);
  if (site.api_version != kTypedFfi) {
    return BindUntyped(UserTarget(model, name), site.api_version, site.operands.size,
                       site.tuple_result, String(site.opaque));
  }
  TypedTarget target = ffi::FindBuiltin(name);
  if (!site.is_builtin) {
    target = reinterpret_cast<ffi::Handler*>(UserTarget(model, name));
  } else if (!ffi::FindBuiltin(name)) {
    throw ffi::Failure("the built-in target \"" + name + "\" is not part of exported libraries");
  }
  return BindTyped(target, TypesOf(site.operands), TypesOf(site.results),
                   AttributesOf(site.attributes));
}

SitePointer Bind(const Model& model, const Site& site) {
  const SitePointer bound = BindToTarget(model, site);
  if (site.is_builtin) return bound;
  return WithPacking(bound, {TypesOf(site.operands), TypesOf(site.results)});
}

struct BoundSites {
  std::vector<SitePointer> owners;
  std::vector<const XlaPyCallSite*> pointers;
};

// Not deleted at exit, when a call may be running.
const BoundSites* kept = nullptr;

}  // namespace

const XlaPyCallSite* const* BindSites(const Model& model) {
  for (const auto& [name, address] : model.routines) ffi::ProvideSymbol(String(name), address);
  auto bound = std::make_unique<BoundSites>();
  for (const Site& site : model.sites) {
    bound->pointers.push_back(bound->owners.emplace_back(Bind(model, site)).get());
  }
  kept = bound.release();
  return kept->pointers.data();
}

void FreeSites() {
  delete kept;
  ffi::ForgetBuiltinsAndSymbols();
}

}  // namespace xla_py::exported
