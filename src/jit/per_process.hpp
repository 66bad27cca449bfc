// State that a forked child must not share with its parent.
#pragma once

#include <pthread.h>

namespace raddle::detail {

/// This process's `State`. A forked child starts afresh, since the threads that held its locks are not there. It is
/// never destroyed, so other threads may use it during exit.
template <class State>
State& of_this_process() {
  static State* state = [] {
    pthread_atfork(nullptr, nullptr, [] { state = new State; });
    return new State;
  }();
  return *state;
}

}  // namespace raddle::detail
