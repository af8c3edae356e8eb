// Tests of the dialer on the simulated network: whom it connects to, when it gives up, and what it says.
#include "checks.hpp"
#include "seeds.hpp"
#include "simulated_dialer.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kDialerSeeds = 20;
constexpr int kPort = 29400;

// The node n1 dials, with a timeout of one minute.
struct Dialing : Testbed {
  Dialing(unsigned seed, const std::vector<std::string>& addresses)
      : Testbed(seed), dialer(*this, "n1", {addresses, kPort, "secret"}, 60s) {
    dialer.on_connected = [this](const SimulatedSocket& socket) { outcome = "connected to " + socket.server; };
    dialer.on_error = [this](const Error& error) {
      outcome = fmt::format("exit {}: {}", error.exit_code(), error.what());
    };
  }

  void add_coordinator(const std::string& host, const std::string& secret = "secret") {
    network.listeners[{host, kPort}] = [this, secret](SimulatedSocket& socket) {
      answer_handshake(*this, socket, secret, [](SimulatedSocket& /*admitted*/) {});
    };
  }

  // It sends these to each caller, whatever it hears.
  void add_stranger(const std::string& host, const std::vector<Body>& words) {
    network.listeners[{host, kPort}] = [words](SimulatedSocket& socket) {
      for (const Body& body : words) socket.send({.body = body});
    };
  }

  const std::string& after(Duration time) {
    scheduler.run_for(time);
    return outcome;
  }

  SimulatedDialer dialer;
  std::string outcome = "dialing";
};

TEST(Dialer, WaitsForACoordinatorThatComesLate) {
  for_each_seed(kDialerSeeds, [](unsigned seed) {
    Dialing node(seed, {"n0"});
    ASSERT_EQ(node.after(20s), "dialing");
    node.add_coordinator("n0");
    EXPECT_EQ(node.after(600ms), "connected to n0:29400");
    EXPECT_EQ(node.after(1h), "connected to n0:29400");
    const std::string notice = "n1 is waiting for the coordinator at n0:29400 (Connection refused)";
    EXPECT_THAT(node.said, ElementsAre(notice, notice));
  });
}

TEST(Dialer, GivesUpAfterItsTimeoutWithTheFirstAddressesError) {
  for_each_seed(kDialerSeeds, [](unsigned seed) {
    Dialing node(seed, {"n0", "localhost"});
    node.network.cut("n1", "n0");
    ASSERT_EQ(node.after(59s), "dialing");
    EXPECT_EQ(node.after(4s),
              "exit 124: n1 found no coordinator at n0:29400 within 60 s (Connection timed out); start node 0 there, "
              "or check the address");
  });
}

TEST(Dialer, WaitsForACoordinatorThatIsStopped) {
  Dialing node(1, {"n0"});
  node.add_stranger("n0", {});
  ASSERT_EQ(node.after(35s), "dialing");
  node.add_coordinator("n0");
  EXPECT_EQ(node.after(11s), "connected to n0:29400");
}

TEST(Dialer, SaysThatANameDoesNotResolve) {
  Dialing node(1, {"n0.invalid"});
  EXPECT_THAT(node.after(61s), HasSubstr("at n0.invalid:29400 within 60 s (the name does not resolve)"));
}

TEST(Dialer, TakesAWrongSecretAtTheFirstAddressAsFinal) {
  for_each_seed(kDialerSeeds, [](unsigned seed) {
    Dialing node(seed, {"n0", "n0-ib"});
    node.add_coordinator("n0", "another");
    node.add_coordinator("n0-ib");
    EXPECT_EQ(node.after(1s), "exit 2: n1 was refused at n0:29400: the secrets differ");
  });
}

TEST(Dialer, GoesOnAfterAWrongSecretAtALaterAddress) {
  for_each_seed(kDialerSeeds, [](unsigned seed) {
    Dialing node(seed, {"n0", "bridge"});
    node.add_coordinator("bridge", "another");
    ASSERT_EQ(node.after(2s), "dialing");
    node.add_coordinator("n0");
    EXPECT_EQ(node.after(1s), "connected to n0:29400");
  });
}

TEST(Dialer, PassesOverAStrangerAtTheFirstAddress) {
  const std::vector<std::vector<Body>> strangers{{}, {Notice{"hello"}}, {Greeting{"1", own_release()}, Proof{"guess"}}};
  for_each_seed(kDialerSeeds, [&](unsigned seed) {
    Dialing node(seed, {"bridge", "n0"});
    node.add_stranger("bridge", strangers[seed % strangers.size()]);
    node.add_coordinator("n0");
    EXPECT_EQ(node.after(11s), "connected to n0:29400");
  });
}

TEST(Dialer, SaysWhatAStrangerAtTheOnlyAddressDid) {
  const auto outcome_with = [](const std::vector<Body>& words) {
    Dialing node(1, {"n0"});
    node.add_stranger("n0", words);
    return node.after(75s);
  };
  const Greeting greeting{"1", own_release()};
  EXPECT_EQ(
      outcome_with({}),
      "exit 124: n1 found no coordinator at n0:29400 within 60 s (the server there does not answer); start node 0 "
      "there, or check the address");
  EXPECT_EQ(outcome_with({greeting, Proof{"guess"}}),
            "exit 125: the server at n0:29400 did not prove this job's secret; choose another port on all nodes");
  EXPECT_EQ(outcome_with({greeting}),
            "exit 124: the server at n0:29400 did not prove this job's secret in time; check that it is this job's "
            "coordinator");
  EXPECT_THAT(outcome_with({Greeting{"1", std::string(kFirstRelease)}}),
              AllOf(StartsWith("exit 2: the coordinator at n0:29400 is"), HasSubstr("install the same release")));
}

}  // namespace
}  // namespace dlrun
