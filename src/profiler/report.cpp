// A profile's events as sums, as a table and as a trace.
#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

#include "taper/profiler/profiler.h"

namespace taper::profiler {
namespace {

constexpr std::size_t kMaxCellWidth = 72;

// Three significant digits, in the largest unit that leaves at least 1.
std::string scaled(double value, double step, std::initializer_list<const char*> units) {
  if (value <= 0) return "-";
  const auto* unit = units.begin();
  for (; value >= step && unit + 1 != units.end(); ++unit) value /= step;
  const bool is_count = unit == units.begin() && value == static_cast<int64_t>(value);
  char digits[48];
  std::snprintf(digits, sizeof(digits), "%.*f%s", is_count || value >= 100 ? 0 : 1 + (value < 10),
                value, *unit);
  return digits;
}

std::string as_time(double microseconds) {
  return scaled(microseconds, 1000, {" us", " ms", " s"});
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

std::size_t width_of(const std::string& cell) {
  return static_cast<std::size_t>(std::count_if(cell.begin(), cell.end(), starts_character));
}

// On one line, and without its middle if it is long.
std::string as_cell(std::string words) {
  std::replace_if(
      words.begin(), words.end(), [](char byte) { return byte >= 0 && byte < ' '; }, ' ');
  if (words.size() <= kMaxCellWidth) return words;
  std::size_t head = kMaxCellWidth / 3, tail = words.size() - (kMaxCellWidth - head - 3);
  while (head > 0 && !starts_character(words[head])) --head;
  while (tail < words.size() && !starts_character(words[tail])) ++tail;
  return words.substr(0, head) + "..." + words.substr(tail);
}

// The first `left` columns are aligned left. One that is empty below its heading is left out.
std::string aligned(const std::vector<std::vector<std::string>>& rows, std::size_t left) {
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < rows[0].size(); ++column) {
    std::size_t width = 0;
    for (std::size_t i = 1; i < rows.size(); ++i)
      width = std::max(width, width_of(rows[i][column]));
    if (width == 0 && column < left) continue;
    width = std::max(width, rows[0][column].size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::string& cell = rows[i][column];
      const std::string padding(width - width_of(cell), ' ');
      lines[i] += lines[i].empty() ? "" : "  ";
      lines[i] += column < left ? cell + padding : padding + cell;
    }
  }
  lines.insert(lines.begin() + 1, std::string(lines[0].size(), '-'));
  std::string result;
  for (const std::string& line : lines) result += line + "\n";
  return result;
}

}  // namespace

std::vector<Total> totals(const std::vector<Event>& events, const GroupBy& by) {
  std::map<std::array<std::string, 4>, std::size_t> places;
  std::vector<Total> sums;
  std::vector<std::size_t> place_of;
  for (const Event& event : events) {
    const std::array<std::string, 4> key{
        by.name ? event.name : "", by.input_shapes ? event.input_shapes : "",
        by.module ? event.module : "", by.source ? event.source : ""};
    const auto [entry, is_new] = places.try_emplace(key, sums.size());
    if (is_new) sums.push_back({key[0], key[1], key[2], key[3]});
    Total& sum = sums[entry->second];
    ++sum.count;
    sum.self += event.self;
    // A parent comes before its parts.
    int64_t outer = event.parent < std::ssize(place_of) ? event.parent : -1;
    while (outer >= 0 && place_of[outer] != entry->second)
      outer = events[outer].parent < outer ? events[outer].parent : -1;
    if (outer < 0) sum.total += event.total;
    place_of.push_back(entry->second);
  }
  std::stable_sort(sums.begin(), sums.end(),
                   [](const Total& a, const Total& b) { return a.self.time > b.self.time; });
  return sums;
}

std::string table(const std::vector<Total>& totals, int64_t row_limit) {
  double all = 0;
  for (const Total& sum : totals) all += sum.self.time;
  std::vector<std::vector<std::string>> rows{{"Name", "Input shapes", "Module", "Source", "Self %",
                                              "Self", "Total", "Calls", "Allocated", "FLOPs"}};
  for (const Total& sum : totals) {
    if (row_limit >= 0 && std::ssize(rows) > row_limit) break;
    char share[16];
    std::snprintf(share, sizeof(share), "%.1f", all > 0 ? 100 * sum.self.time / all : 0.0);
    rows.push_back(
        {as_cell(sum.name), as_cell(sum.input_shapes), as_cell(sum.module), as_cell(sum.source),
         share, as_time(sum.self.time), as_time(sum.total.time), std::to_string(sum.count),
         scaled(static_cast<double>(sum.total.bytes), 1024, {" B", " KiB", " MiB", " GiB"}),
         scaled(static_cast<double>(sum.total.flops), 1000, {"", " k", " M", " G", " T"})});
  }
  return aligned(rows, 4) + "Time in all: " + as_time(all) + "\n";
}

std::string chrome_trace(const std::vector<Event>& events) {
  constexpr const char* kCategories[] = {"range", "operator", "backward", "compiled", "kernel"};
  std::string trace = R"({"displayTimeUnit":"ms","taper_trace_version":1,"traceEvents":[)";
  const auto add = [&](const nlohmann::json& entry) {
    trace += trace.back() == '[' ? "\n" : ",\n";
    trace += entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  for (const Event& event : events) {
    nlohmann::json details{{"allocated bytes", event.total.bytes}, {"flops", event.total.flops}};
    if (!event.input_shapes.empty()) details["input shapes"] = event.input_shapes;
    if (!event.module.empty()) details["module"] = event.module;
    if (!event.source.empty()) details["source"] = event.source;
    add({{"ph", "X"},
         {"name", event.name},
         {"cat", kCategories[static_cast<int>(event.category)]},
         {"pid", 1},
         {"tid", event.thread},
         {"ts", event.start},
         {"dur", event.total.time},
         {"args", std::move(details)}});
    if (event.self.bytes == 0) continue;
    add({{"ph", "C"},
         {"name", "host memory"},
         {"pid", 1},
         {"ts", event.start + event.total.time},
         {"args", {{"bytes", event.memory}}}});
  }
  return trace + "\n]}\n";
}

}  // namespace taper::profiler
