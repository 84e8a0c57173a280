#include "report/json/calibration_json.hpp"

#include "base/value_or_null.hpp"
#include "base/version.hpp"
#include "machine/profile.hpp"

namespace rankcast {

Value to_value(const Calibration& calibration) {
  Value fits = Value::list();
  for (const CurveFit& fit : calibration.fits) {
    const auto known = [](double figure) { return figure > 0 ? Value(figure) : Value(); };
    fits.push_back(Value::object({{"curve", fit.curve},
                                  {"samples", fit.quality.samples},
                                  {"median_error", known(fit.quality.median_error)},
                                  {"p90_error", known(fit.quality.p90_error)},
                                  {"noise", known(fit.quality.noise)},
                                  {"figures", Value::list_of(fit.keys)}}));
  }
  Value facts = Value::object();
  for (const Fact& fact : calibration.facts) facts[fact.key] = fact.value;
  Value tuned = Value::list();
  for (const TunedConstant& constant : calibration.tuned) {
    tuned.push_back(Value::object({{"key", constant.key}, {"before", constant.before}, {"after", constant.after}}));
  }
  Value run_files = Value::list();
  for (const RunFileErrors& errors : calibration.run_files) {
    run_files.push_back(Value::object({{"file", errors.file},
                                       {"runs", errors.runs},
                                       {"median_error_before", errors.before},
                                       {"median_error", errors.after},
                                       {"held_out_median_error", value_or_null(errors.held_out)}}));
  }
  return Value::object({{"format", kDocumentFormat},
                        {"file", calibration.file.empty() ? Value() : Value(calibration.file)},
                        {"fits", fits},
                        {"figures", facts},
                        {"tuned", tuned},
                        {"run_files", run_files},
                        {"warnings", Value::list_of(calibration.warnings)},
                        {"profile", to_profile(calibration.machine)}});
}

}  // namespace rankcast
