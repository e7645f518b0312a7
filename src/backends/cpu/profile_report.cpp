// Writing profiles out, as tables and as a trace.
#include <algorithm>
#include <array>
#include <cstdio>
#include <map>

#include "backends/cpu/executable.h"
#include "backends/cpu/kernels/peak.h"
#include "backends/cpu/profile.h"
#include "base/message.h"

namespace demitasse::cpu {
namespace {

constexpr size_t kMaxPrograms = 3;
constexpr size_t kMaxLines = 30;

template <typename... Values>
std::string formatted(const char* format, Values... values) {
  std::array<char, 256> text{};
  std::snprintf(text.data(), text.size(), format, values...);
  return text.data();
}

std::string first_word(const std::string& text) { return text.substr(0, text.find(' ')); }

using Label = std::string (*)(const Profile::Row& row);

std::string kernel_label(const Profile::Row& row) {
  return concat(first_word(row.name), " by ", first_word(row.implementation));
}

std::string layer_label(const Profile::Row& row) { return row.layer.empty() ? "-" : row.layer; }

std::string step_label(const Profile::Row& row) {
  return concat(layer_label(row), ": ", row.name, " by ", row.implementation, ", ",
                row.slabs > 1 ? concat(row.slabs, " slabs") : concat(row.tasks, " tasks"));
}

std::string table(const Profile& profile, const kernels::Peak& peak, std::string_view title,
                  Label label) {
  struct Total {
    double seconds = 0;
    double flops = 0;
    double bytes = 0;
  };
  std::map<std::string, Total> totals;
  for (const Profile::Row& row : profile.rows) {
    if (row.calls == 0) continue;
    const double times = static_cast<double>(row.calls) / static_cast<double>(row.slabs);
    Total& total = totals[label(row)];
    total.seconds += row.seconds;
    total.flops += row.flops * times;
    total.bytes += row.bytes * times;
  }
  std::vector<std::pair<std::string, Total>> lines(totals.begin(), totals.end());
  std::ranges::stable_sort(lines, std::greater<>(),
                           [](const auto& line) { return line.second.seconds; });
  lines.resize(std::min(lines.size(), kMaxLines));
  std::string text = concat("\n       ms   time  GFLOP/s   peak     GB/s   peak  ", title, "\n");
  for (const auto& [name, total] : lines) {
    const double flops = total.flops / total.seconds;
    const double bytes = total.bytes / total.seconds;
    text += formatted("%9.3f %5.1f%% %8.1f %5.0f%% %8.1f %5.0f%%  ",
                      1e3 * total.seconds / static_cast<double>(profile.runs),
                      100 * total.seconds / profile.seconds, 1e-9 * flops,
                      100 * flops / peak.flops_per_second, 1e-9 * bytes,
                      100 * bytes / peak.bytes_per_second);
    text += name + "\n";
  }
  return text;
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    const bool plain = static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\';
    result += plain ? std::string(1, letter) : formatted("\\u%04x", letter);
  }
  return result + "\"";
}

}  // namespace

std::string profile_report(Profiles profiles) {
  std::erase_if(profiles, [](const auto& profile) { return profile->runs == 0; });
  if (profiles.empty()) return "";
  std::ranges::stable_sort(profiles, std::greater<>(),
                           [](const auto& one) { return one->seconds; });
  const kernels::Target target = active_target();
  const kernels::Peak peak = kernels::measure_peak(target);
  std::string text = concat("Demitasse profile: ", name_of(target.isa), ", ", target.threads,
                            formatted(" threads, peaks of %.0f GFLOP/s (float32) and %.1f GB/s\n",
                                      1e-9 * peak.flops_per_second, 1e-9 * peak.bytes_per_second));
  for (size_t index = 0; index < std::min(profiles.size(), kMaxPrograms); ++index) {
    const Profile& profile = *profiles[index];
    if (profile.seconds < 0.1 * profiles.front()->seconds) break;
    double in_steps = 0;
    for (const Profile::Row& row : profile.rows) in_steps += row.seconds;
    text += concat("\nProgram ", index + 1, ": ", profile.rows.size(), " steps, ", profile.runs,
                   formatted(" runs of %.3f ms, %.1f%% of it between steps\n",
                             1e3 * profile.seconds / static_cast<double>(profile.runs),
                             100 * (1 - in_steps / profile.seconds)));
    text += table(profile, peak, "kernel", kernel_label);
    text += table(profile, peak, "layer", layer_label);
    text += table(profile, peak, "step", step_label);
  }
  return text;
}

std::string chrome_trace(const Profiles& profiles) {
  std::string text;
  for (const auto& profile : profiles) {
    for (const Profile::Event& event : profile->events) {
      const Profile::Row& row = profile->rows[event.row];
      text += concat(text.empty() ? "" : ",\n", R"({"ph":"X","pid":0,"tid":)",
                     std::max(event.thread, 0), R"(,"name":)", quoted(row.name),
                     // Whole numbers, because a locale may print fractions with a comma.
                     R"(,"ts":)", event.start, R"(e-3,"dur":)", event.end - event.start,
                     R"(e-3,"args":{"layer":)", quoted(row.layer), R"(,"implementation":)",
                     quoted(row.implementation), R"(,"slabs":)", row.slabs, R"(,"tasks":)",
                     row.tasks, "}}");
    }
  }
  return concat("{\"traceEvents\":[\n", text, "\n]}\n");
}

}  // namespace demitasse::cpu
