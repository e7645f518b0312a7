// Exporting a model, and reading its weights back.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <set>

#include "base/message.h"
#include "bindings.h"
#include "serialization/model_file.h"

namespace demitasse::python {
namespace {

bool is_refusal(const std::exception& error) {
  const auto* raised = dynamic_cast<const nb::python_error*>(&error);
  return raised != nullptr && raised->matches(PyExc_Exception);
}

/// From an `Exported` of keras_demitasse/src/free_sizes.py.
serialization::ExportedFunction exported_function(nb::handle described) {
  ir::Types types;
  for (const nb::handle argument : described.attr("arguments"))
    types.push_back({nb::cast<DType>(argument[0]), nb::cast<Shape>(argument[1])});
  const nb::object plan = described.attr("plan");
  return {
      nb::cast<std::string>(described.attr("name")),
      [described](const Tensors& arguments) {
        return nb::cast<Tensors>(described.attr("function")(arguments));
      },
      types,
      {nb::cast<std::vector<std::vector<Shape>>>(plan.attr("attempts")),
       nb::cast<std::vector<Shape>>(plan.attr("checked")),
       nb::cast<std::vector<Shape>>(plan.attr("usual")),
       nb::cast<std::string>(plan.attr("subject")), nb::cast<std::string>(plan.attr("remedy"))},
      [described] { return nb::cast<std::vector<std::string>>(described.attr("result_names")); },
      is_refusal};
}

void export_with(const std::string& path, const nb::list& described,
                 const serialization::NamedVariables& variables,
                 std::optional<int64_t> batch_size) {
  std::vector<serialization::ExportedFunction> functions;
  for (const nb::handle one : described) functions.push_back(exported_function(one));
  serialization::export_model(path, functions, variables, batch_size);
}

std::pair<std::string, serialization::NamedTensors> list_program(
    nb::handle described, const serialization::NamedVariables& variables,
    std::vector<std::string> composites) {
  serialization::Exporter exporter(variables, std::move(composites));
  std::string program = exporter.write(exported_function(described)).dump();
  return {std::move(program), std::move(exporter.tensors)};
}

ir::Types infer_foreign(const ir::Op& /*op*/, const ir::Types& operands,
                        const ir::Attributes& attributes) {
  ir::Types results;
  for (const auto& [name, value] : attributes.entries()) {
    if (name.starts_with("result")) results.push_back({operands[0].dtype, std::get<Shape>(value)});
  }
  return results;
}

Tensors refuse_gradient(const ir::Backward& backward) {
  fail<NotImplementedError>("export", "the gradient of ", backward.attributes.text("kind"),
                            " cannot be exported");
}

/// An op of another format, of some "kind". It is only ever listed, and never run. The attributes
/// whose names start with "result" are the shapes of its results.
const ir::Op kForeign("foreign", ir::OpKind::kOther, infer_foreign, refuse_gradient);

using PlainAttributes = std::map<std::string, std::variant<int64_t, double, Shape, std::string>>;

/// Nothing checks the attributes but the op's shape rule, so they must be those of a listed node.
Tensors apply_listed(std::string_view name, const Tensors& operands, const PlainAttributes& given) {
  // Attributes do not own their names. The GIL guards these.
  static auto* const names = new std::set<std::string>();
  const ir::Op* op = ir::find_op(name);
  if (op == nullptr) fail("export", "there is no op '", name, "'");
  ir::Attributes attributes;
  for (const auto& [key, value] : given) {
    attributes = attributes.with(
        *names->insert(key).first,
        key == "dtype" ? ir::Attribute(dtype_named(std::get<std::string>(value)))
                       : std::visit([](const auto& plain) { return ir::Attribute(plain); }, value));
  }
  return ir::apply_multiple(*op, operands, attributes);
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("export_model", export_with, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("list_program", list_program);
  module.def("apply_listed", apply_listed);
  module.def("exported_tensors", [](const std::string& path) {
    return serialization::ModelFile::load(path).contents().tensors;
  });
}

}  // namespace demitasse::python
