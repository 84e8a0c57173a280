// How each multimodal model puts its towers together.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "model/families/part_builder.hpp"
#include "model/layers/tower.hpp"

namespace rankcast {

inline constexpr Count kMaxSide = 1024;  // of a patch, or of a group of them

struct TowerParts : PartBuilder {
  Tower& tower;
  ModuleId parent;           // of the tower and the language model
  const ModelConfig& outer;  // the keys at the top of the file
  Count decoder_width;

  [[nodiscard]] Count side(std::string_view key) const { return config.size(key, kMaxSide); }
  [[nodiscard]] Count size_in_pair(std::string_view key, std::size_t index) const;
  [[nodiscard]] Count patches_of_image_size() const;

  void open(std::string_view name) const;
  /// `frames` is 0 for a convolution in two dimensions.
  void add_patches(std::string_view name, Count frames, bool bias) const;
  void add_positions(std::string_view name, std::vector<Count> shape) const;
  void add_blocks(std::string_view name) const;
  /// Two linear layers with a GELU between them.
  void add_two_layers(Projector& projector, ModuleId holder, std::array<std::string_view, 2> names, Count in,
                      Count inner, Condition bias = kYes) const;
};

using TowerStep = void (*)(const TowerParts&);

struct TowerStyle {
  std::string_view wrapper;
  std::string_view family;  // of the tower's blocks
  TowerStep tower;
  TowerStep late_projector = nullptr;  // registered after the language model
  std::string_view outer_defaults;     // of the keys at the top of the file
  std::string_view absent;             // the tower of a config that describes none, if not the family's defaults
  bool chosen = false;                 // the config may name another family
  std::string_view block = "vision_config";
};

/// For TowerStyle::absent.
inline constexpr std::string_view kNoTower = "none";

std::span<const TowerStyle> tower_styles();

}  // namespace rankcast
