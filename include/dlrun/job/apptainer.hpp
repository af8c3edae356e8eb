// Apptainer drops the environment under --cleanenv, and lets an image override it. APPTAINERENV_NAME beats both.
#pragma once

#include "dlrun/job/rank_plan.hpp"

namespace dlrun {

// If the rank's command names apptainer, adds such a copy of each variable that says who the rank is.
void pass_into_apptainer(RankPlan& plan, const Environment& inherited);

}  // namespace dlrun
