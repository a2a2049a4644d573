#include "ops/linalg/einsum_equation.h"

#include <algorithm>

#include "core/shape.h"

namespace taper::detail {
namespace {

constexpr const char* kOp = "einsum";

struct Subscripts {
  Ints letters;
  /// How many letters come before the ellipsis, or -1 without one.
  int64_t ellipsis = -1;

  // The dimensions of all ellipses line up from the right.
  Ints labels(int64_t covered, int64_t label_count) const {
    if (ellipsis < 0) return letters;
    Ints all = letters.sub(0, ellipsis);
    all.append(range(label_count - covered, label_count));
    all.append(letters.sub(ellipsis));
    return all;
  }
};

Subscripts parse_subscripts(std::string_view part) {
  Subscripts subscripts;
  for (std::size_t i = 0; i < part.size(); ++i) {
    const char c = part[i];
    if (c >= 'A' && c <= 'Z') {
      subscripts.letters.push_back(c - 'A');
    } else if (c >= 'a' && c <= 'z') {
      subscripts.letters.push_back(c - 'a' + 26);
    } else if (part.substr(i, 3) == "...") {
      if (subscripts.ellipsis >= 0) fail(kOp, "needs at most one ellipsis in '", part, "'");
      subscripts.ellipsis = subscripts.letters.ssize();
      i += 2;
    } else if (c != ' ') {
      fail(kOp, "subscripts must be letters or '...', got '", c, "' in '", part, "'");
    }
  }
  return subscripts;
}

}  // namespace

EinsumEquation parse_einsum(std::string_view equation, const Ints& ranks) {
  const std::size_t arrow = equation.find("->");
  std::string_view rest = equation.substr(0, arrow);
  const int64_t parts = std::count(rest.begin(), rest.end(), ',') + 1;
  if (parts != ranks.ssize()) {
    fail(kOp, "the equation '", equation, "' has subscripts for ", parts, " operands, got ",
         ranks.size());
  }
  EinsumEquation parsed;
  std::vector<Subscripts> inputs;
  int64_t uses[kLetterLabels] = {};
  for (const int64_t rank : ranks) {
    const std::string_view part = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    const Subscripts& input = inputs.emplace_back(parse_subscripts(part));
    const int64_t covered = rank - input.letters.ssize();
    if (covered < 0 || (covered > 0 && input.ellipsis < 0)) {
      fail(kOp, "the subscripts '", part, "' do not fit operand ", inputs.size() - 1,
           ", which has ", rank, " dimensions");
    }
    parsed.label_count = std::max(parsed.label_count, kLetterLabels + covered);
    for (const int64_t letter : input.letters) ++uses[letter];
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    parsed.operands.push_back(
        inputs[i].labels(ranks[i] - inputs[i].letters.ssize(), parsed.label_count));
  }
  Subscripts output{{}, 0};
  if (arrow == std::string_view::npos) {
    for (int64_t letter = 0; letter < kLetterLabels; ++letter) {
      if (uses[letter] == 1) output.letters.push_back(letter);
    }
  } else {
    output = parse_subscripts(equation.substr(arrow + 2));
  }
  for (const int64_t letter : output.letters) {
    if (std::exchange(uses[letter], 0) == 0) {
      fail(kOp, "the output subscript ", einsum_label_name(letter),
           " must appear once in the output and in some operand, got '", equation, "'");
    }
  }
  parsed.result = output.labels(parsed.label_count - kLetterLabels, parsed.label_count);
  return parsed;
}

std::string einsum_label_name(int64_t label) {
  return label >= kLetterLabels
             ? "..."
             : std::string(1, static_cast<char>(label < 26 ? 'A' + label : 'a' + label - 26));
}

}  // namespace taper::detail
