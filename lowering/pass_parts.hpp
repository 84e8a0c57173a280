// Replays a traced pass with a policy's hooks in place, as one block for each stretch between its cuts.
#pragma once

#include <vector>

#include "lowering/stage_links.hpp"

namespace rankcast {

struct PassPart {
  Cut::Kind kind = Cut::Kind::compute;
  BlockId block = kNone;  // none for the start of the weight pass, and for an input that is received ahead
};

std::vector<PassPart> replay_pass(Lowering& lowering, const PolicyHooks& policy, StageLinks& links, PassKey key,
                                  const MicroStep& step);

}  // namespace rankcast
