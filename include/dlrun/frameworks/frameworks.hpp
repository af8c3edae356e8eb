// The frameworks, and the parts that one builds on from another.
#pragma once

#include "dlrun/job/framework.hpp"

namespace dlrun::frameworks {

extern const Framework kGeneric;
extern const Framework kPaddle;
extern const Framework kPaddlePs;
extern const Framework kTensorFlow;
extern const Framework kTorch;
extern const Framework kLightning;
extern const Framework kAccelerate;
extern const Framework kDeepSpeed;
extern const Framework kRay;
extern const Framework kJax;
extern const Framework kTvm;

// Every process is a rank of one world.
Job generic_layout(Request request);
FrameworkVariables generic_environment(const Job& job, const Rank& rank);
FrameworkVariables torch_environment(const Job& job, const Rank& rank);

// Rank 0 runs the user's script, and the other ranks serve it.
EndRule ends_with_rank_0();

}  // namespace dlrun::frameworks
