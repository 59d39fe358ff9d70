// usage: compile_and_run MODEL
// Runs a model of any format that takes an f32[rows, 3], such as row_sums.fir, and prints its first output.
#include <fusee/fusee.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    const fusee::Model model(argc > 1 ? argv[1] : "row_sums.fir", {{"threads", "2"}});
    const std::vector<float> x{1, 2, 3, 4, 5, 6};
    const fusee::Array y = model({{FUSEE_F32, {2, 3}, x.data()}}).at(0);
    std::cout << model.output_names()[0] << ':';
    for (size_t i = 0; i < y.bytes.size() / sizeof(float); ++i) std::cout << ' ' << y.data<float>()[i];
    std::cout << '\n';
  } catch (const fusee::Error& error) {
    std::cerr << error.what() << '\n';
    return error.status();
  }
}
