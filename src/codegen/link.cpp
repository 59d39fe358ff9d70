#include "codegen/link.h"

#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Object/ELF.h>

#include <cstring>

#include "support/error.h"

namespace fusee::codegen {
namespace {

using Elf = llvm::object::ELF64LEFile;
namespace elf = llvm::ELF;

template <class T>
T unwrap(llvm::Expected<T> result) {
  if (!result) internal_error(llvm::toString(result.takeError()));
  return std::move(*result);
}

/// The 32-bit word at `place`, changed to refer to `target`. Both are offsets in the image.
uint32_t relocate(uint32_t type, uint32_t word, int64_t place, int64_t target) {
  const auto field = [&](int64_t value, int bits, int shift) { return (value & ((1U << bits) - 1)) << shift; };
  const auto low_bits = [&](int scale) { return word | field((target & 0xfff) >> scale, 12, 10); };
  const int64_t pages = (target >> 12) - (place >> 12);
  // The two architectures' numbers do not collide.
  switch (type) {
    case elf::R_X86_64_PC32:
    case elf::R_X86_64_PLT32: return target - place;
    case elf::R_AARCH64_ADR_PREL_PG_HI21: return word | field(pages, 2, 29) | field(pages >> 2, 19, 5);
    case elf::R_AARCH64_ADD_ABS_LO12_NC:
    case elf::R_AARCH64_LDST8_ABS_LO12_NC: return low_bits(0);
    case elf::R_AARCH64_LDST16_ABS_LO12_NC: return low_bits(1);
    case elf::R_AARCH64_LDST32_ABS_LO12_NC: return low_bits(2);
    case elf::R_AARCH64_LDST64_ABS_LO12_NC: return low_bits(3);
    case elf::R_AARCH64_LDST128_ABS_LO12_NC: return low_bits(4);
    default: internal_error(fmt::format("a kernel has a relocation of type {}", type));
  }
}

}  // namespace

KernelImage link_image(std::span<const char> object, const std::string& name) {
  const Elf file = unwrap(Elf::create({object.data(), object.size()}));
  const auto sections = unwrap(file.sections());
  KernelImage image{name};

  constexpr int64_t kNotLoaded = -1;
  std::vector<int64_t> starts(sections.size(), kNotLoaded);
  for (size_t i = 0; i < sections.size(); ++i) {
    const auto& section = sections[i];
    if ((section.sh_flags & elf::SHF_ALLOC) == 0 || section.sh_type != elf::SHT_PROGBITS) continue;
    invariant((section.sh_flags & elf::SHF_WRITE) == 0, "a kernel has writable data");
    const auto contents = unwrap(file.getSectionContents(section));
    starts[i] = llvm::alignTo(image.bytes.size(), std::max<uint64_t>(section.sh_addralign, 1));
    image.bytes.resize(starts[i] + contents.size());
    std::ranges::transform(contents, image.bytes.begin() + starts[i], [](uint8_t byte) { return std::byte{byte}; });
    if ((section.sh_flags & elf::SHF_EXECINSTR) != 0) image.entry = starts[i];
  }

  for (const auto& section : sections) {
    if (section.sh_type != elf::SHT_RELA || starts[section.sh_info] == kNotLoaded) continue;
    const auto& symbols = sections[section.sh_link];
    for (const auto& relocation : unwrap(file.relas(section))) {
      const auto* symbol = unwrap(file.getRelocationSymbol(relocation, &symbols));
      if (symbol->isUndefined()) {
        const llvm::StringRef callee = unwrap(symbol->getName(unwrap(file.getStringTableForSymtab(symbols))));
        internal_error(fmt::format("the kernel {} calls {}", name, callee.str()));
      }
      const auto place = static_cast<int64_t>(starts[section.sh_info] + relocation.r_offset);
      const auto target = static_cast<int64_t>(starts.at(symbol->st_shndx) + symbol->st_value + relocation.r_addend);
      uint32_t word = 0;
      std::memcpy(&word, &image.bytes[place], sizeof(word));
      word = relocate(relocation.getType(false), word, place, target);
      std::memcpy(&image.bytes[place], &word, sizeof(word));
    }
  }
  return image;
}

}  // namespace fusee::codegen
