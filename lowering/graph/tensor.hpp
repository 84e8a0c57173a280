// Tensors as PyTorch owns them: a handle shares its storage, and the last handle to go emits the release.
#pragma once

#include <cstdint>
#include <memory>

#include "program/program.hpp"

namespace rankcast::graph {

/// Where a tensor's gradient accumulates on the Tape; kNone if it needs none.
using SlotId = std::int32_t;

/// Every tensor is seen as a matrix.
struct Shape {
  DType dtype = DType::fp32;
  Extent rows;
  Count width = 1;

  [[nodiscard]] Shape as(DType other) const { return {other, rows, width}; }
  [[nodiscard]] Shape wide(Count other) const { return {dtype, rows, other}; }
  [[nodiscard]] Shape tall(Extent other) const { return {dtype, other, width}; }
};

class Storage;

struct Tensor : Operand {
  std::shared_ptr<Storage> storage;  // none for weights, which the data-parallel policy owns
  Count width = 1;
  SlotId slot = kNone;
  bool strided = false;       // a matmul must copy it first
  bool viewed = false;        // PyTorch holds it as a view, and so will not add into it
  bool saved_anyway = false;  // it is kept or recomputed for the backward pass, so an fp8 matmul saves no copy of it

  [[nodiscard]] Extent rows() const { return {elements.scale / width, elements.counts}; }
  [[nodiscard]] Shape shape() const { return {dtype, rows(), width}; }
  [[nodiscard]] bool tracked() const { return slot != kNone; }
  [[nodiscard]] bool exclusive() const { return storage.use_count() == 1; }

  /// The same elements and gradient, in rows of another width.
  [[nodiscard]] Tensor reshaped(Count new_width) const {
    Tensor view = *this;
    view.width = new_width;
    return view;
  }
  /// An untracked view from an element on. With run-time rows, `first` counts as Operand::slice does.
  [[nodiscard]] Tensor part(Count first, const Shape& part_shape) const {
    return {slice(first, part_shape.rows.scale * part_shape.width), storage, part_shape.width};
  }
};

/// What a backward step saves only when it needs it.
inline Tensor kept_if(bool needed, const Tensor& tensor) { return needed ? tensor : Tensor(); }

}  // namespace rankcast::graph
