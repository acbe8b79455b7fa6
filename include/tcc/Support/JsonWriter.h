// RapidJSON's writer, with the calls of llvm::json::OStream, for code that has no LLVM.
#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <concepts>
#include <ranges>
#include <string>
#include <string_view>

namespace tcc {

class JsonWriter {
public:
  /// A bool, a number, a string, a range of values, or a function that writes one value. Numbers
  /// that are not finite are spelled as Python's json module spells them.
  template <typename T> void value(const T &given) {
    if constexpr (std::same_as<T, bool>)
      writer.Bool(given);
    else if constexpr (std::same_as<T, std::nullptr_t>)
      writer.Null();
    else if constexpr (std::integral<T>)
      writer.Int64(static_cast<int64_t>(given));
    else if constexpr (std::floating_point<T>)
      writer.Double(given);
    else if constexpr (std::convertible_to<T, std::string_view>)
      writer.String(std::string(given).c_str(), std::string_view(given).size());
    else if constexpr (std::ranges::range<T>)
      array(given, [&](const auto &element) { value(element); });
    else
      given();
  }

  void array(const std::ranges::range auto &elements, const auto &writeElement) {
    writer.StartArray();
    for (const auto &element : elements)
      writeElement(element);
    writer.EndArray();
  }

  void object(const auto &writeAttributes) {
    writer.StartObject();
    writeAttributes();
    writer.EndObject();
  }

  void attribute(std::string_view key, const auto &given) {
    value(key);
    value(given);
  }
  void attributeObject(std::string_view key, const auto &writeAttributes) {
    attribute(key, [&] { object(writeAttributes); });
  }
  /// An array with an object for each element.
  void attributeObjects(std::string_view key, const std::ranges::range auto &elements,
                        const auto &writeAttributes) {
    value(key);
    array(elements, [&](const auto &element) { object([&] { writeAttributes(element); }); });
  }

  std::string str() const { return {text.GetString(), text.GetSize()}; }

private:
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>,
                    rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag>
      writer{text};
};

} // namespace tcc
