// The targets that collectives are lowered to. They hand the work to the call's communicator.
#include "xla_py/collectives.h"

#include <algorithm>
#include <cstring>

#include "../collectives/queued.h"
#include "buffers.h"

namespace xla_py::library {
namespace {

// `Run` wraps every communicator in one.
QueuedCommunicator& CommunicatorOf(const ffi::Call& call) {
  Require(call.context()->communicator, "it needs several devices, but there is one");
  return static_cast<QueuedCommunicator&>(*call.context()->communicator);
}

// Rewrites the element type as one that every communicator reduces.
void SetReducedType(XlaPyCollective& collective, DataType type) {
  const bool is_complex = type == DataType::kC64 || type == DataType::kC128;
  if (is_complex) {
    Require(collective.reduction == XLA_PY_SUM, "complex numbers can only be summed");
    type = type == DataType::kC64 ? DataType::kF32 : DataType::kF64;
  } else if (type == DataType::kPred) {
    type = DataType::kU8;
  }
  const bool is_float = type == DataType::kF32 || type == DataType::kF64;
  Require(is_float || (type >= DataType::kS8 && type <= DataType::kU64),
          "the type has no reduction");
  Require(collective.reduction >= 0 &&
              collective.reduction <= (is_float ? XLA_PY_PRODUCT : XLA_PY_XOR),
          "the type lacks this reduction");
  collective.type = static_cast<int32_t>(type);
  collective.element_bytes = ElementBytes(type);
}

int64_t BytesOf(const ffi::Buffer& buffer) { return buffer.size() * ElementBytes(buffer.dtype); }

// What each device asks of its communicator at one site, worked out once.
class Plan {
 public:
  explicit Plan(const ffi::Call& call) {
    const std::vector<int64_t> members = call.integers_attribute("members");
    const std::vector<int64_t> sizes = call.integers_attribute("sizes");
    members_.assign(members.begin(), members.end());
    XlaPyCollective collective = Common(call, sizes);
    std::vector<int64_t> sources;
    if (collective.kind == XLA_PY_PERMUTE) sources = call.integers_attribute("sources");
    by_device_.resize(call.attribute<uint16_t>("devices"));
    size_t first = 0;
    for (const int64_t size : sizes) {
      Require(size > 0 && first + size <= members_.size(), "the groups' sizes are wrong");
      collective.members = &members_[first];
      collective.size = static_cast<int32_t>(size);
      for (int32_t position = 0; position < size; ++position) {
        const size_t device = members_[first + position];
        Require(device < by_device_.size() && !by_device_[device].size, "the groups are wrong");
        collective.position = position;
        if (collective.kind == XLA_PY_PERMUTE) SetPartners(collective, sources);
        by_device_[device] = collective;
      }
      first += size;
    }
  }

  Plan(const Plan&) = delete;

  const XlaPyCollective& For(const XlaPyCommunicator& communicator) const {
    Require(by_device_.size() == static_cast<size_t>(communicator.device_count),
            "it was compiled for another number of devices");
    return by_device_[communicator.device];
  }

 private:
  // Rows are as long as the largest group.
  static XlaPyCollective Common(const ffi::Call& call, const std::vector<int64_t>& sizes) {
    XlaPyCollective collective{};
    const int32_t kind = collective.kind = call.attribute<int32_t>("kind");
    Require(kind >= 0 && kind <= XLA_PY_PERMUTE && !sizes.empty(), "it is no known collective");
    collective.type = static_cast<int32_t>(DataType::kU8);
    collective.element_bytes = 1;
    if (kind == XLA_PY_ALL_REDUCE || kind == XLA_PY_REDUCE_SCATTER) {
      collective.reduction = call.attribute<int32_t>("reduction");
      SetReducedType(collective, call.arg(0).dtype);
    }
    const int64_t row = std::max<int64_t>(*std::max_element(sizes.begin(), sizes.end()), 1);
    const int64_t given = kind == XLA_PY_REDUCE_SCATTER || kind == XLA_PY_ALL_TO_ALL ? row : 1;
    const int64_t taken = kind == XLA_PY_ALL_GATHER || kind == XLA_PY_ALL_TO_ALL ? row : 1;
    collective.count = BytesOf(call.arg(0)) / given / collective.element_bytes;
    const int64_t block = collective.count * collective.element_bytes;
    Require(BytesOf(call.arg(0)) == given * block && BytesOf(call.result(0)) == taken * block,
            "the operand and the result do not fit the groups");
    return collective;
  }

  static void SetPartners(XlaPyCollective& collective, const std::vector<int64_t>& sources) {
    Require(sources.size() == static_cast<size_t>(collective.size) &&
                sources[collective.position] < collective.size,
            "the sources are wrong");
    collective.source = static_cast<int32_t>(std::max<int64_t>(sources[collective.position], -1));
    const auto target = std::find(sources.begin(), sources.end(), collective.position);
    collective.target =
        target == sources.end() ? -1 : static_cast<int32_t>(target - sources.begin());
  }

  std::vector<int32_t> members_;
  std::vector<XlaPyCollective> by_device_;
};

void Collective(const ffi::Call& call) {
  QueuedCommunicator& communicator = CommunicatorOf(call);
  XlaPyCollective collective = call.Cached<Plan>([&] { return Plan(call); }).For(communicator);
  collective.input = call.arg(0).data;
  collective.output = call.result(0).data;
  collective.cancel = call.context()->cancel;
  // A device that is sent nothing gets zeros.
  if (!collective.size || collective.source < 0) {
    std::memset(collective.output, 0, BytesOf(call.result(0)));
  }
  if (!collective.size) return;
  if (call.has_attribute("in_background")) return communicator.Begin(collective);
  if (const char* failure = communicator.run(&communicator, &collective)) {
    throw ffi::Failure(failure);
  }
}

// It takes a collective's result and its operand, which keeps both in place until now.
void Await(const ffi::Call& call) {
  if (const char* failure = CommunicatorOf(call).Finish(call.arg(0).data)) {
    throw ffi::Failure(failure);
  }
}

void DeviceId(const ffi::Call& call) {
  *Result<int32_t>(call, 0, 1) = CommunicatorOf(call).device;
}

const ffi::Registration kCollective("xla_py.collective", Collective);
const ffi::Registration kAwait("xla_py.await_collective", Await);
const ffi::Registration kDeviceId("xla_py.device_id", DeviceId);

}  // namespace
}  // namespace xla_py::library
