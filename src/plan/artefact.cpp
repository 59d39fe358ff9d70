#include "plan/artefact.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "plan/serial.h"
#include "shape/integer.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace fusee {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\211FUSEE\r\n";
constexpr int64_t kWeightAlignment = 64;

struct Header {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t file_bytes;
  uint64_t index_bytes;
  uint64_t index_checksum;
};

/// A Feed, as the index holds it.
struct StoredFeed {
  int input = -1;
  int64_t offset = 0;  ///< From the end of the index, which is aligned.
  int64_t bytes = 0;
  int64_t checksum = 0;

  void fields(auto& archive) { archive(input, offset, bytes, checksum); }
};

/// A part of the index that only some files have. A new kind needs no new version of the format.
struct Section {
  std::string tag;
  std::string contents;

  void fields(auto& archive) { archive(tag, contents); }
};

/// What the sections hold for the programs, which have it in their own fields.
struct ProgramLists {
  std::vector<Symbol::Kind> symbol_kinds;  ///< Empty if the call gives all.
  std::vector<std::vector<Phase>> phases;  ///< For each program, or empty.
};

ProgramLists lists_of(const Artefact& artefact) {
  ProgramLists lists;
  for (const Symbol& symbol : artefact.programs[0].symbols) lists.symbol_kinds.push_back(symbol.kind);
  if (std::ranges::count(lists.symbol_kinds, Symbol::Kind::kGiven) == std::ssize(lists.symbol_kinds))
    lists.symbol_kinds.clear();
  for (const Program& program : artefact.programs) {
    if (!program.run.phases.empty()) lists.phases.push_back(program.run.phases);
  }
  return lists;
}

void give_to_programs(ProgramLists lists, std::span<Program> programs) {
  require(lists.phases.empty() || lists.phases.size() == programs.size(), "it is corrupt: a program lacks its phases");
  for (size_t i = 0; i < lists.phases.size(); ++i) programs[i].run.phases = std::move(lists.phases[i]);
  for (Program& program : programs) {
    for (size_t i = 0; i < std::min(lists.symbol_kinds.size(), program.symbols.size()); ++i)
      program.symbols[i].kind = lists.symbol_kinds[i];
  }
}

/// Calls `visit` with the tag of each kind of section, and the list that it holds.
void for_each_section(Artefact& artefact, ProgramLists& lists, const auto& visit) {
  visit("aliases", artefact.programs[0].aliases);
  visit("appends", artefact.appends);
  visit("buffers", artefact.buffers);
  visit("symbol kinds", lists.symbol_kinds);
  visit("phases", lists.phases);
}

std::vector<Section> sections_of(Artefact& artefact) {
  std::vector<Section> sections;
  ProgramLists lists = lists_of(artefact);
  for_each_section(artefact, lists, [&](const char* tag, auto& list) {
    if (list.empty()) return;
    serial::Writer writer;
    writer(list);
    sections.push_back({tag, std::move(writer).finish()});
  });
  return sections;
}

void read_sections(std::span<const Section> sections, Artefact& artefact) {
  ProgramLists lists;
  for (const Section& section : sections) {
    bool known = false;
    for_each_section(artefact, lists, [&](std::string_view tag, auto& list) {
      if (tag != section.tag) return;
      serial::Reader reader(section.contents);
      reader(list);
      require(reader.symbols_used() <= std::ssize(artefact.programs[0].symbols), "it is corrupt: it lacks a symbol");
      known = true;
    });
    require(known, "it has a section '{}', which only a later Fusee reads", section.tag);
  }
  give_to_programs(std::move(lists), artefact.programs);
}

int64_t checksum_of(std::string_view bytes) { return static_cast<int64_t>(hash_text(bytes)); }

bool exists(const Location& location, const Plan& plan) {
  const std::array counts{plan.inputs.size(), plan.outputs.size(), plan.slot_bytes.size()};
  return static_cast<size_t>(location.index) < counts.at(static_cast<size_t>(location.space));
}

/// Whether the loops are ordered and properly nested, and refer only to steps and buffers that exist.
bool has_sound_loops(const Plan& plan) {
  std::vector<int> ends{static_cast<int>(plan.steps.size())};
  int begin = 0;
  for (const Loop& loop : plan.loops) {
    while (ends.size() > 1 && ends.back() <= loop.begin) ends.pop_back();
    if (loop.begin < begin || loop.end <= loop.begin || loop.end > ends.back() || ends.size() > Loop::kMaxDepth) {
      return false;
    }
    begin = loop.begin;
    ends.push_back(loop.end);
    const auto is_buffer = [&](const Loop::Cursor& cursor) {
      return cursor.step >= loop.begin && cursor.step < loop.end &&
             static_cast<size_t>(cursor.buffer) < plan.steps[cursor.step].buffers.size();
    };
    if (loop.index.space != Location::Space::kArena || !exists(loop.index, plan) ||
        !exists(loop.first_condition.value_or(loop.index), plan) ||
        !exists(loop.next_condition.value_or(loop.index), plan) || !std::ranges::all_of(loop.cursors, is_buffer)) {
      return false;
    }
  }
  return true;
}

/// Whether the phases cover the steps in order, begin and end whole loops, and name only what exists.
bool has_sound_phases(const Program& program) {
  const Plan& plan = program.run;
  const auto is_symbol = [&](int id) { return static_cast<size_t>(id) < program.symbols.size(); };
  const auto is_memory = [&](const Location& place) {
    return place.space != Location::Space::kInput && exists(place, plan);
  };
  std::vector<int> loop_ends;
  int end = 0;
  for (const Phase& phase : plan.phases) {
    if (phase.end < std::exchange(end, phase.end) || phase.then > Phase::Then::kEndTrip ||
        !std::ranges::all_of(phase.symbols, is_symbol) ||
        !std::ranges::all_of(phase.assignments, is_symbol, &Phase::Assignment::symbol) ||
        !std::ranges::all_of(phase.needs, is_memory, &Phase::Need::location) ||
        (phase.then == Phase::Then::kReadSizes && !is_memory(phase.source))) {
      return false;
    }
    if (phase.then == Phase::Then::kBeginLoop) {
      if (static_cast<size_t>(phase.loop) >= plan.loops.size() || plan.loops[phase.loop].begin != end) return false;
      loop_ends.push_back(plan.loops[phase.loop].end);
    } else if (phase.then == Phase::Then::kEndTrip) {
      if (loop_ends.empty() || loop_ends.back() != end) return false;
      loop_ends.pop_back();
    }
  }
  return plan.phases.empty() || (loop_ends.empty() && end == std::ssize(plan.steps));
}

/// The checksum only detects damage. These checks also keep a file from another writer from making the runtime index
/// outside its tables.
void check_program(const Program& program, const Artefact& artefact) {
  const Plan& plan = program.run;
  bool sound = plan.inputs.size() == artefact.feeds.size() &&
               program.symbols.size() == artefact.programs[0].symbols.size() &&
               plan.outputs.size() == artefact.programs[0].outputs().size() && has_sound_loops(plan) &&
               has_sound_phases(program);
  for (const KernelImage& image : program.kernels) sound = sound && image.entry < image.bytes.size();
  for (const Step& step : plan.steps) {
    sound = sound && static_cast<size_t>(step.kernel) < program.kernels.size();
    for (const Location& location : step.buffers) sound = sound && exists(location, plan);
  }
  require(sound, "it is corrupt: its plan does not fit its kernels and ports");
}

void check_state(const Artefact& artefact) {
  const Program& program = artefact.programs[0];
  const auto is_among = [](int index, const auto& list) { return static_cast<size_t>(index) < list.size(); };
  const auto is_pair = [&](const auto& pair) {
    return is_among(pair.input, artefact.inputs) && is_among(pair.output, program.outputs());
  };
  const auto is_alias = [&](const OutputAlias& alias) {
    return is_among(alias.input, artefact.feeds) &&
           is_pair(OutputAlias{alias.output, artefact.feeds[alias.input].input});
  };
  const auto is_append = [&](const Append& append) {
    return is_pair(append) && is_among(append.capacity, program.symbols) &&
           is_among(append.axis, artefact.inputs[append.input].type.shape) &&
           is_among(append.axis, program.outputs()[append.output].type.shape);
  };
  const auto is_buffer = [&](const UpdatedBuffer& buffer) {
    return is_pair(buffer) &&
           (buffer.initial.empty() || artefact.inputs[buffer.input].type.bytes() == std::ssize(buffer.initial));
  };
  require(std::ranges::all_of(program.aliases, is_alias) && std::ranges::all_of(artefact.appends, is_append) &&
              std::ranges::all_of(artefact.buffers, is_buffer),
          "it is corrupt: its state does not fit its ports");
}

/// Checks the header, and the index that follows it.
Header header_of(std::string_view file) {
  require(is_artefact(file), "it is no .fusee file");
  require(file.size() >= sizeof(Header), "it is cut short");
  Header header{};
  std::memcpy(&header, file.data(), sizeof header);
  require(header.version >= 1 && header.version <= kArtefactVersion,
          "it has version {} of the .fusee format, and this Fusee reads versions 1 to {}", header.version,
          kArtefactVersion);
  require(file.size() >= header.file_bytes, "it is cut short: it has {} of its {} bytes", file.size(),
          header.file_bytes);
  const std::string_view index = file.substr(sizeof header, header.index_bytes);
  require(hash_text(index) == header.index_checksum, "it is corrupt: its code and plan do not match their checksum");
  return header;
}

}  // namespace

bool is_artefact(std::string_view bytes) { return bytes.starts_with(kMagic); }

void write_artefact(const std::filesystem::path& path, const Artefact& artefact) {
  const std::string zeros(kWeightAlignment, '\0');
  const auto padding = [&](size_t size) {
    return std::string_view(zeros).substr(0, round_up_to(size, kWeightAlignment) - size);
  };
  std::vector<std::string_view> pieces(2);
  std::vector<StoredFeed> feeds;
  int64_t offset = 0;
  for (const Feed& feed : artefact.feeds) {
    const std::string_view bytes = feed.weight.view;
    feeds.push_back({feed.input, offset, std::ssize(bytes), checksum_of(bytes)});
    pieces.insert(pieces.end(), {bytes, padding(bytes.size())});
    offset += round_up_to(std::ssize(bytes), kWeightAlignment);
  }
  Artefact copy = artefact;
  serial::Writer writer;
  std::vector<Section> sections = copy.programs.empty() ? std::vector<Section>() : sections_of(copy);
  writer(copy.inputs, feeds, copy.programs, copy.graph, sections);
  std::string index = std::move(writer).finish();
  index += padding(sizeof(Header) + index.size());

  Header header{{}, kArtefactVersion, sizeof(Header) + index.size() + offset, index.size(), hash_text(index)};
  kMagic.copy(header.magic.data(), kMagic.size());
  pieces[0] = {reinterpret_cast<const char*>(&header), sizeof header};
  pieces[1] = index;
  write_file(path, pieces);
}

Artefact read_artefact(const Bytes& file, bool check_weights) {
  const Header header = header_of(file.view);
  const std::string_view index = file.view.substr(sizeof header, header.index_bytes);
  const std::string_view weights = file.view.substr(sizeof(Header) + index.size());
  Artefact artefact;
  std::vector<StoredFeed> feeds;
  serial::Reader reader(index);
  reader(artefact.inputs, feeds, artefact.programs, artefact.graph);
  std::vector<Section> sections;
  if (header.version >= 3) reader(sections);
  for (const StoredFeed& feed : feeds) {
    require(feed.input < std::ssize(artefact.inputs) && feed.offset >= 0 && feed.offset <= std::ssize(weights) &&
                feed.bytes >= 0 && feed.bytes <= std::ssize(weights) - feed.offset,
            "it is corrupt: a weight lies outside it");
    const std::string_view bytes = weights.substr(feed.offset, feed.bytes);
    require(!check_weights || checksum_of(bytes) == feed.checksum,
            "it is corrupt: its weights do not match their checksum");
    artefact.feeds.push_back({feed.input, file.part(bytes)});
  }
  require(!artefact.programs.empty() && reader.symbols_used() <= std::ssize(artefact.programs[0].symbols),
          "it is corrupt: it lacks a program or a symbol");
  read_sections(sections, artefact);
  for (Program& program : artefact.programs) {
    check_program(program, artefact);
    program.prepare.inputs = program.run.inputs;
    program.aliases = artefact.programs[0].aliases;
  }
  check_state(artefact);
  return artefact;
}

}  // namespace fusee
