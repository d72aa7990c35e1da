#include "call_site.h"

#include "call_status.h"

namespace xla_py {
namespace {

struct UntypedSite : CallSite<UntypedSite> {
  template <class... Args>
  void CallWith(Args... args) const {
    reinterpret_cast<void (*)(Args...)>(function)(args...);
  }

  void Call(XlaPyContext*, void** buffers) const {
    void* out = tuple_result ? buffers + operand_leaves : buffers[operand_leaves];
    if (api_version == 1) return CallWith(out, buffers);
    CallStatus status;
    XlaCustomCallStatus* handle = &status;
    if (api_version == 2) {
      CallWith(out, buffers, handle);
    } else {
      CallWith(out, buffers, opaque.c_str(), opaque.size(), handle);
    }
    if (status.failure) throw ffi::Failure(*status.failure);
  }

  void* function;
  int api_version;
  int64_t operand_leaves;
  bool tuple_result;
  std::string opaque;
};

// Uninitialised room for one call's descriptions, on the stack unless there are many.
template <class T>
class FrameArray {
 public:
  explicit FrameArray(size_t size) : heap_(size > kOnStack ? new T[size] : nullptr) {}
  T* data() { return heap_ ? heap_.get() : reinterpret_cast<T*>(stack_); }

 private:
  static constexpr size_t kOnStack = 16;
  std::unique_ptr<T[]> heap_;
  alignas(T) char stack_[kOnStack * sizeof(T)];
};

class TypedSite : public CallSite<TypedSite> {
 public:
  TypedSite(TypedTarget target, std::vector<BufferType> operands, std::vector<BufferType> results,
            std::vector<Attribute> attributes)
      : target_(target),
        operand_count_(static_cast<int64_t>(operands.size())),
        types_(std::move(operands)),
        attributes_(std::move(attributes)) {
    types_.insert(types_.end(), results.begin(), results.end());
    kinds_.assign(types_.size(), ffi::kBufferKind);
    if (auto* const* handler = std::get_if<ffi::Handler*>(&target)) {
      target_ = ffi::Bundle{{nullptr, nullptr, nullptr, *handler}};
    } else if (const auto* bundle = std::get_if<ffi::Bundle>(&target)) {
      std::vector<void*> no_data(types_.size());
      WithFrame(nullptr, no_data.data(),
                [&](const ffi::CallFrame& frame) { instance_ = ffi::Instantiate(*bundle, frame); });
    }
  }

  void Call(XlaPyContext* context, void** data) const {
    WithFrame(context, data, [&](const ffi::CallFrame& frame) {
      if (const auto* builtin = std::get_if<const ffi::Builtin*>(&target_)) {
        (**builtin)(ffi::Call(frame));
      } else {
        ffi::CallHandlers(std::get<ffi::Bundle>(target_), instance_, frame);
      }
    });
  }

 private:
  template <class Use>
  void WithFrame(XlaPyContext* context, void** data, const Use& use) const {
    const auto count = static_cast<int64_t>(types_.size());
    FrameArray<ffi::Buffer> buffers(count);
    FrameArray<ffi::Buffer*> pointers(count);
    for (int64_t i = 0; i < count; ++i) {
      ffi::Buffer* buffer = pointers.data()[i] = new (buffers.data() + i) ffi::Buffer;
      buffer->dtype = types_[i].dtype;
      buffer->data = buffer->dtype == ffi::DataType::kToken ? nullptr : data[i];
      buffer->rank = static_cast<int64_t>(types_[i].dims.size());
      buffer->dims = types_[i].dims.data();
    }
    ffi::Execution execution{context, &state_};
    ffi::CallFrame frame;
    frame.api = ffi::HostApi();
    frame.execution = &execution;
    frame.stage = ffi::Stage::kExecute;
    frame.args.size = operand_count_;
    frame.args.items = pointers.data();
    frame.results.size = count - operand_count_;
    frame.results.items = pointers.data() + operand_count_;
    frame.args.kinds = frame.results.kinds = kinds_.data();
    frame.attributes = attributes_.view;
    use(frame);
  }

  TypedTarget target_;
  int64_t operand_count_;
  std::vector<BufferType> types_;
  std::vector<int32_t> kinds_;
  Dictionary attributes_;
  mutable ffi::SiteState state_;
  ffi::State instance_;
};

// Packs in the context's own memory.
struct HostRoom {
  uint8_t* Allocate(size_t bytes) {
    ffi::Scratch<uint8_t> block(static_cast<uint8_t*>(context->allocate(bytes)), context->release);
    if (!block) throw ffi::Failure("out of memory for packing", StatusCode::kResourceExhausted);
    return blocks.emplace_back(std::move(block)).get();
  }

  void Convert(Converter convert, void* target, const void* source, const NarrowBuffer& buffer) {
    convert(static_cast<uint8_t*>(target), static_cast<const uint8_t*>(source), buffer);
  }

  XlaPyContext* context;
  std::vector<ffi::Scratch<uint8_t>> blocks{};
};

struct PackingSite : CallSite<PackingSite> {
  PackingSite(SitePointer inner, Packing packing)
      : inner(std::move(inner)), packing(std::move(packing)) {}

  // The host knows only this site, so the inner one's failure is reported as its own.
  struct InnerContext : XlaPyContext {
    std::string failure{};
  };

  void Call(XlaPyContext* context, void** buffers) const {
    InnerContext own{*context};
    own.fail = [](XlaPyContext* self, const XlaPyCallSite*, const char* message, size_t length) {
      static_cast<InnerContext*>(self)->failure.assign(message, length);
    };
    HostRoom room{context};
    packing.Around(buffers, room, [&](void** packed) {
      const int32_t status = inner->invoke(inner.get(), &own, packed);
      context->run.id = own.run.id;
      if (status != XLA_PY_OK) throw ffi::Failure(own.failure, StatusCode{own.failure_code});
    });
  }

  SitePointer inner;
  Packing packing;
};

}  // namespace

SitePointer WithPacking(SitePointer site, Packing packing) {
  if (packing.empty()) return site;
  return std::make_shared<PackingSite>(std::move(site), std::move(packing));
}

SitePointer BindUntyped(void* function, int api_version, int64_t operand_leaves, bool tuple_result,
                        std::string opaque) {
  const auto site = std::make_shared<UntypedSite>();
  site->function = function;
  site->api_version = api_version;
  site->operand_leaves = operand_leaves;
  site->tuple_result = tuple_result;
  site->opaque = std::move(opaque);
  return site;
}

SitePointer BindTyped(TypedTarget target, std::vector<BufferType> operands,
                      std::vector<BufferType> results, std::vector<Attribute> attributes) {
  return std::make_shared<TypedSite>(target, std::move(operands), std::move(results),
                                     std::move(attributes));
}

}  // namespace xla_py
