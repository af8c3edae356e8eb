// Finds the job's shared secret, and makes and checks proofs of knowing it. The secret itself never crosses a
// connection. Used in the main process and in the agent process.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"

namespace dlrun {

inline constexpr const char* kSecretVariable = "DLRUN_SECRET";
inline constexpr const char* kSecretFileVariable = "DLRUN_SECRET_FILE";

// From either variable, or else from ~/.config/dlrun/secret. Empty if there is none. Throws for a file that is
// named but unreadable, is empty, or can be read by others.
std::string find_secret(const Environment& environment);

// For the tasks of one Slurm step, which have no private channel but the user's home: from a file there, which is made
// at its first use. Empty unless the home is on a file system that the nodes share.
std::string find_step_secret(const Environment& environment);

// From the kernel's generator.
std::string random_hex(std::size_t bytes);

enum class Prover : char { kAgent = 'a', kCoordinator = 'c', kWitness = 'w' };

// Valid for one side of one connection. Empty for an empty secret.
std::string make_proof(std::string_view secret, Prover prover, std::string_view both_nonces);

// Takes as long for any wrong proof of the right length.
bool is_proof(std::string_view offered, std::string_view secret, Prover prover, std::string_view both_nonces);

bool equals_in_constant_time(std::string_view a, std::string_view b);

std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view text);  // Stops at the first character that is not a digit.

}  // namespace dlrun
