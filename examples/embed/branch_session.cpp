// usage: branch_session running_sum.fir
// Runs a session that sums all that it is given. Branches it, saves and restores its state, and starts it again.
#include <fusee/fusee.h>

#include <iostream>

namespace {

float add(fusee::Session& session, const std::vector<float>& x) {
  return *session({{FUSEE_F32, {static_cast<int64_t>(x.size())}, x.data()}}).at(0).data<float>();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const fusee::Model model(argc > 1 ? argv[1] : "running_sum.fir");
    // These are a decoder's names for its cache, so model.session() would carry them too.
    fusee::Session session = model.session({{"past", "present"}});
    std::cout << session.input_names()[0] << " -> " << session.output_names()[0] << ", with the state "
              << session.state_names()[0] << '\n';
    std::cout << "first: " << add(session, {1, 2}) << '\n';

    const fusee::Array saved = session.state(0);
    fusee::Session branch = session;
    std::cout << "branch: " << add(branch, {10}) << '\n';
    std::cout << "second: " << add(session, {3, 4}) << '\n';
    branch = session;
    std::cout << "state: " << *branch.state(0).data<float>() << '\n';

    fusee::Session restored = model.session();
    restored.set_state(0, {saved.dtype, saved.shape, saved.bytes.data()});
    std::cout << "restored: " << add(restored, {10}) << '\n';

    session.reset();
    const float x = 10;
    float sum = 0;
    session({{FUSEE_F32, {1}, &x}}, {{FUSEE_F32, {1}, &sum}});  // Into the caller's memory.
    std::cout << "reset: " << sum << '\n';
  } catch (const fusee::Error& error) {
    std::cerr << error.what() << '\n';
    return error.status();
  }
}
