#include "lowering/step_calls.hpp"

#include <algorithm>

namespace rankcast {

bool StepCalls::Progress::at(Kinds kinds) const {
  return !finished() && std::ranges::find(kinds, (*parts)[next].kind) != kinds.end();
}

StepCalls::StepCalls(Lowering& lowering, const PolicyHooks& policy)
    : lowering_(lowering),
      policy_(policy),
      links_(lowering),
      actions_(schedule_step(lowering.scenario, lowering.pipeline, lowering.placement.index(GroupRole::pipeline))),
      split_(lowering.pipeline.chunks() * lowering.scenario.grad_accum) {
  std::vector<std::int32_t> slots(lowering.pipeline.chunks());
  for (const PipelineAction& action : actions_) {
    slots[action.chunk] = std::max(slots[action.chunk], action.slot + 1);
    if (action.kind != PipelineAction::Kind::backward_input) continue;
    split_[action.chunk * lowering.scenario.grad_accum + action.micro_batch] = true;
  }
  lowering.builder.program().slot_count = std::ranges::max(slots);
  progress_.resize(slots.size() * lowering.builder.program().slot_count);
  for (std::int32_t chunk = 0; chunk < std::ssize(slots); ++chunk) links_.keep_receive_buffers(chunk, slots[chunk]);
}

void StepCalls::add_to(Phase phase) {
  phase_ = phase;
  for (std::size_t index = 0; index < actions_.size(); ++index) {
    if (!actions_[index].paired || !lowering_.scenario.a2a_overlap) {
      run(actions_[index]);
      continue;
    }
    Progress& forward = progress_of(actions_[index]);
    overlap(forward, progress_of(actions_[++index]));
  }
}

void StepCalls::run(const PipelineAction& action) {
  using enum PipelineAction::Kind;
  if (links_.ahead() && (action.kind == receive_forward || action.kind == receive_backward)) {
    const BlockId post = links_.post(key_of(action), action.slot);
    lowering_.builder.program().calls(phase_).push_back({post, action.micro_batch, action.slot});
    return;
  }
  Progress& pass = progress_of(action);
  switch (action.kind) {
    case receive_forward:
    case receive_backward:
      call_until(pass, {Cut::Kind::input});
      return call_next(pass);
    case forward:
    case backward:
    case backward_input:
      return call_until(pass, {Cut::Kind::output, Cut::Kind::weight_pass});
    case send_forward:
    case send_backward:
      return call_until(pass, {Cut::Kind::weight_pass});
    case backward_weight:
      return call_until(pass, {});
  }
}

/// megatron/core/models/common/model_chunk_schedule_plan.py: TransformerLayerSchedulePlan.run. A layer is two turns:
///
///   token stream     combine B     dispatch F                dispatch B    combine F
///   compute stream   attention F   experts I, then their W   experts F     attention I, then its W
void StepCalls::overlap(Progress& forward, Progress& backward) {
  const Kinds compute{Cut::Kind::compute, Cut::Kind::input};
  const auto done = [](const Progress& pass) { return pass.finished() || pass.at({Cut::Kind::output}); };
  forward.call.paired = backward.call.paired = true;
  call_while(backward, compute);
  for (bool dispatching = true; !done(forward) || !done(backward); dispatching = !dispatching) {
    call_while(backward, {Cut::Kind::weights, Cut::Kind::exchange});
    call_while(forward, compute);
    // The host may wait in a dispatch, so it first gives the device the other micro-batch's experts.
    if (dispatching) call_while(backward, compute);
    call_while(forward, {Cut::Kind::exchange});
    call_while(backward, compute);
  }
}

PassKey StepCalls::key_of(const PipelineAction& action) const {
  return {action.chunk, action.direction(), split_[action.chunk * lowering_.scenario.grad_accum + action.micro_batch]};
}

StepCalls::Progress& StepCalls::progress_of(const PipelineAction& action) {
  Progress& pass = progress_[action.chunk * lowering_.builder.program().slot_count + action.slot];
  if (!pass.finished()) return pass;
  const PassKey key = key_of(action);
  const Count share = lowering_.scenario.grad_accum / lowering_.pipeline.copies();
  const Count turn = action.micro_batch % share;
  const MicroStep step{key.direction, key.chunk, turn == 0, turn == share - 1, phase_ == Phase::first_step};
  const auto [entry, is_new] = lowered_.try_emplace({key, policy_.variant(step)});
  if (is_new) entry->second = replay_pass(lowering_, policy_, links_, key, step);
  const Count stage = lowering_.pipeline.stage_index({lowering_.placement.index(GroupRole::pipeline), action.chunk});
  return pass = {key, &entry->second, 0, {kNone, action.micro_batch, action.slot, static_cast<std::int32_t>(stage)}};
}

void StepCalls::call_next(Progress& pass) {
  const PassPart& part = (*pass.parts)[pass.next++];
  const bool awaits = part.kind == Cut::Kind::input && links_.ahead();
  pass.call.block = awaits ? links_.await(pass.key, pass.call.slot) : part.block;
  if (pass.call.block != kNone) lowering_.builder.program().calls(phase_).push_back(pass.call);
}

void StepCalls::call_while(Progress& pass, Kinds kinds) {
  while (pass.at(kinds)) call_next(pass);
}

void StepCalls::call_until(Progress& pass, Kinds kinds) {
  while (!pass.finished() && !pass.at(kinds)) call_next(pass);
}

}  // namespace rankcast
