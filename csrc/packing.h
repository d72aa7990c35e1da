// Our arrays give a byte to an element that is narrower than one, as NumPy's do. XLA packs them,
// the first element in the lowest bits, and so a target that was written for it gets packed copies.
#ifndef XLA_PY_PACKING_H_
#define XLA_PY_PACKING_H_

#include <array>
#include <cstring>
#include <vector>

#include "ffi_abi.h"

namespace xla_py {

struct BufferType {
  ffi::DataType dtype;
  std::vector<int64_t> dims;
};

// The form in which Python passes them.
using PlainTypes = std::vector<std::pair<int32_t, std::vector<int64_t>>>;

inline std::vector<BufferType> TypesOf(const PlainTypes& plain) {
  std::vector<BufferType> types;
  for (const auto& [dtype, dims] : plain) types.push_back({ffi::DataType{dtype}, dims});
  return types;
}

struct NarrowBuffer {
  size_t slot;  // Among the operands and then the results.
  size_t count;
  int bits;
};

// Both ends have `count` bytes, which is what XLA's headers give as the size of a packed buffer.
using Converter = void (*)(uint8_t* target, const uint8_t* source, const NarrowBuffer& buffer);

class Packing {
 public:
  Packing(const std::vector<BufferType>& operands, const std::vector<BufferType>& results) {
    for (const BufferType& type : operands) Note(type, operands_);
    for (const BufferType& type : results) Note(type, results_);
  }

  bool empty() const { return operands_.empty() && results_.empty(); }

  // Runs `call(packed buffers)`. `room` has `Allocate(bytes)`, and `Convert(converter, target,
  // source, buffer)` for wherever the buffers are.
  template <class Room, class Call>
  void Around(void** buffers, Room& room, const Call& call) const {
    std::vector<void*> packed(buffers, buffers + slots_);
    for (const NarrowBuffer& result : results_) packed[result.slot] = room.Allocate(result.count);
    for (const NarrowBuffer& operand : operands_) {
      void* copy = nullptr;
      for (const NarrowBuffer& result : results_) {
        const bool is_alias = buffers[result.slot] == buffers[operand.slot] &&
                              result.count == operand.count && result.bits == operand.bits;
        if (is_alias) copy = packed[result.slot];
      }
      packed[operand.slot] = copy ? copy : room.Allocate(operand.count);
      room.Convert(Pack, packed[operand.slot], buffers[operand.slot], operand);
    }
    call(packed.data());
    for (const NarrowBuffer& result : results_) {
      room.Convert(Unpack, buffers[result.slot], packed[result.slot], result);
    }
  }

 private:
  static int BitsOf(ffi::DataType type) {
    using ffi::DataType;
    if (type == DataType::kS1 || type == DataType::kU1) return 1;
    if (type == DataType::kS2 || type == DataType::kU2) return 2;
    if (type == DataType::kS4 || type == DataType::kU4 || type == DataType::kF4E2M1FN) return 4;
    return 0;
  }

  void Note(const BufferType& type, std::vector<NarrowBuffer>& list) {
    NarrowBuffer buffer{slots_++, 1, BitsOf(type.dtype)};
    for (const int64_t extent : type.dims) buffer.count *= extent;
    if (buffer.bits && buffer.count) list.push_back(buffer);
  }

  template <int kBits>
  struct Width {
    static constexpr size_t kPerByte = 8 / kBits;
    static constexpr int kMask = (1 << kBits) - 1;

    static void Pack(uint8_t* target, const uint8_t* source, size_t count) {
      const size_t whole = count / kPerByte;
      for (size_t byte = 0; byte < whole; ++byte) {
        target[byte] = Joined(source + byte * kPerByte, kPerByte);
      }
      std::memset(target + whole, 0, count - whole);
      target[whole] = Joined(source + whole * kPerByte, count % kPerByte);
    }

    static void Unpack(uint8_t* target, const uint8_t* source, size_t count) {
      const size_t whole = count / kPerByte;
      for (size_t byte = 0; byte < whole; ++byte) {
        Split(target + byte * kPerByte, source[byte], kPerByte);
      }
      Split(target + whole * kPerByte, source[whole], count % kPerByte);
    }

    static uint8_t Joined(const uint8_t* elements, size_t count) {
      uint8_t byte = 0;
      for (size_t i = 0; i < count; ++i) byte |= (elements[i] & kMask) << i * kBits;
      return byte;
    }

    static void Split(uint8_t* elements, uint8_t byte, size_t count) {
      for (size_t i = 0; i < count; ++i) elements[i] = byte >> i * kBits & kMask;
    }
  };

  static void Pack(uint8_t* target, const uint8_t* source, const NarrowBuffer& buffer) {
    constexpr std::array kByWidth{Width<1>::Pack, Width<2>::Pack, Width<4>::Pack};
    kByWidth[buffer.bits / 2](target, source, buffer.count);
  }

  static void Unpack(uint8_t* target, const uint8_t* source, const NarrowBuffer& buffer) {
    constexpr std::array kByWidth{Width<1>::Unpack, Width<2>::Unpack, Width<4>::Unpack};
    kByWidth[buffer.bits / 2](target, source, buffer.count);
  }

  std::vector<NarrowBuffer> operands_, results_;
  size_t slots_ = 0;
};

}  // namespace xla_py

#endif  // XLA_PY_PACKING_H_
