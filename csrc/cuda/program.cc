#include "cuda/program.h"

#include <algorithm>

#include "cuda/graphs.h"
#include "run_identity.h"

namespace xla_py::cuda {
namespace {

size_t WorkspaceBytes(const Steps& steps) {
  size_t bytes = 0;
  for (const Step& step : steps) {
    bytes = std::max(bytes, step.operation.workspace_bytes);
    for (const Steps& child : step.children) bytes = std::max(bytes, WorkspaceBytes(child));
  }
  return bytes;
}

template <class T>
T Read(const Frame& frame, Slot slot) {
  T value;
  driver().cuMemcpyDtoHAsync_v2(&value, frame.At(slot), sizeof value, frame.stream.queue);
  driver().cuStreamSynchronize(frame.stream.queue);
  return value;
}

void Execute(const Steps& steps, const Frame& frame) {
  for (const Step& step : steps) {
    const std::vector<Steps>& children = step.children;
    switch (step.kind) {
      case Step::kOperation: frame.Enqueue(step, frame.stream.queue); break;
      case Step::kWhile:
        while (Execute(children[0], frame), Read<uint8_t>(frame, step.slots[0])) {
          frame.poll();
          Execute(children[1], frame);
        }
        break;
      case Step::kPredicated:
        Execute(children[Read<uint8_t>(frame, step.slots[0]) ? 0 : 1], frame);
        break;
      case Step::kIndexed:  // Unsigned, so that a negative index is out of range too.
        Execute(
            children[std::min<size_t>(Read<uint32_t>(frame, step.slots[0]), children.size() - 1)],
            frame);
        break;
      case Step::kGraph:
        if (!step.graphs->Launch(children[0], frame)) Execute(children[0], frame);
    }
  }
}

// Kernels, plans and descriptors may go only once no stream has work that uses them.
void Drain(const Device& device) {
  for (const Stream& stream : device.streams) driver().cuStreamSynchronize.Try(stream.queue);
}

}  // namespace

void Frame::Enqueue(const Step& step, Handle queue) const {
  std::vector<void*> buffers(step.slots.size());
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = Pointer(At(step.slots[i]));
  try {
    step.operation.run({stream, queue, buffers.data(), Pointer(memories.back()), run_id});
  } catch (const Error& error) {
    if (step.label < 0) throw;
    throw CallError(step.label, error.what());
  }
}

Module::Module(Device& device, const std::string& ptx) : device_(device) {
  const Active active(device);
  handle_ = device.LoadModule(ptx.c_str());
}

Module::~Module() {
  const Active active(device_);
  driver().cuModuleUnload.Try(handle_);
}

Operation Module::Kernel(const std::string& name, unsigned grid, unsigned block, size_t buffers) {
  const Active active(device_);
  Handle function;
  driver().cuModuleGetFunction(&function, handle_, name.c_str());
  return {[=, owner = shared_from_this()](const Launch& launch) {
    std::vector<void*> parameters(buffers);
    for (size_t i = 0; i < buffers; ++i) parameters[i] = launch.buffers + i;
    driver().cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, launch.queue, parameters.data(),
                            nullptr);
  }};
}

Operation MakeCopy(size_t bytes) {
  return {[bytes](const Launch& launch) {
    driver().cuMemcpyDtoDAsync_v2(AddressOf(launch.buffers[1]), AddressOf(launch.buffers[0]), bytes,
                                  launch.queue);
  }};
}

Program::Program(Device& device, Steps steps, std::vector<MemoryPointer> constants,
                 std::vector<size_t> result_bytes, size_t arena_bytes, bool use_graphs)
    : device_(device),
      steps_(use_graphs ? GroupIntoGraphs(std::move(steps)) : std::move(steps)),
      constants_(std::move(constants)),
      result_bytes_(std::move(result_bytes)),
      arena_bytes_(arena_bytes),
      workspace_bytes_(WorkspaceBytes(steps_)) {}

Program::~Program() {
  const Active active(device_);
  Drain(device_);
  steps_.clear();
}

std::vector<MemoryPointer> Program::Run(Stream& stream, const std::vector<MemoryPointer>& arguments,
                                        const std::vector<std::pair<int, MemoryPointer>>& seeds,
                                        const std::function<void()>& poll) const {
  if (stream.device != &device_) throw Error("the program was loaded on another device");
  const Active active(device_);
  const std::lock_guard lock(stream.mutex);
  Frame frame{stream, {}, poll, NewRunId()};
  for (const auto* inputs : {&arguments, &constants_}) {
    for (const MemoryPointer& memory : *inputs) {
      if (memory) memory->ReadOn(stream);
      frame.memories.push_back(memory ? memory->address : 0);
    }
  }
  std::vector<MemoryPointer> results;
  for (const size_t bytes : result_bytes_) {
    results.push_back(std::make_shared<Memory>(stream, bytes));
    frame.memories.push_back(results.back()->address);
  }
  for (const auto& [result, source] : seeds) results.at(result)->CopyFrom(*source);
  // Freed on return, while the work is pending: only later work on this stream can reuse them.
  const Memory arena(stream, arena_bytes_), workspace(stream, workspace_bytes_);
  frame.memories.insert(frame.memories.end(), {arena.address, workspace.address});
  Execute(steps_, frame);
  return results;
}

}  // namespace xla_py::cuda
