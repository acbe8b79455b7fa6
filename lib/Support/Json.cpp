#include "tcc/Support/Json.h"

#include "tcc/Formats/Limits.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Units.h"

// Only the event interface: current compilers reject the DOM of RapidJSON's last release.
// RapidJSON 1.1 adds to a null pointer to learn that its stack is full.
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <rapidjson/writer.h>
#pragma clang attribute pop

#include <charconv>

namespace tcc {

struct JsonNode {
  enum class Kind : uint8_t { Null, Bool, Number, String, Array, Object };

  std::string_view key;  // In the parent, if that is an object.
  std::string_view text; // Of a number, a string or a bool.
  uint32_t extent;       // How many nodes this value takes, with all that it contains.
  Kind kind;

  const JsonNode *begin() const { return this + 1; }
  const JsonNode *end() const { return this + extent; }
};

namespace {

using Kind = JsonNode::Kind;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON names these methods.
struct NodeCollector : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, NodeCollector> {
  explicit NodeCollector(std::vector<JsonNode> &nodes) : nodes(nodes) {}

  bool Null() { return add(Kind::Null); }
  bool Bool(bool value) { return add(Kind::Bool, value ? "true" : "false"); }
  bool RawNumber(const char *text, size_t size, bool) { return add(Kind::Number, {text, size}); }
  bool String(const char *text, size_t size, bool) { return add(Kind::String, {text, size}); }
  bool Key(const char *text, size_t size, bool) {
    key = {text, size};
    return true;
  }
  bool StartObject() { return open(Kind::Object); }
  bool StartArray() { return open(Kind::Array); }
  bool EndObject(size_t) { return close(); }
  bool EndArray(size_t) { return close(); }

private:
  bool add(Kind kind, std::string_view text = {}) {
    nodes.push_back({std::exchange(key, {}), text, 1, kind});
    return true;
  }
  bool open(Kind kind) {
    unclosed.push_back(nodes.size());
    return add(kind);
  }
  bool close() {
    nodes[unclosed.back()].extent = nodes.size() - unclosed.back();
    unclosed.pop_back();
    return true;
  }

  std::vector<JsonNode> &nodes;
  std::vector<size_t> unclosed;
  std::string_view key;
};
// NOLINTEND(readability-identifier-naming)

template <typename T> std::optional<T> parseNumber(std::string_view text) {
  T number{};
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

const JsonNode *findMember(const JsonNode &object, std::string_view key) {
  for (const JsonNode *member = object.begin(); member != object.end(); member = member->end())
    if (member->key == key)
      return member;
  return nullptr;
}

/// At least as many as there are. Counting first makes a refusal cost no memory.
size_t countValues(std::string_view text, const std::string &name) {
  size_t values = 1, depth = 0;
  bool isInString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    char c = text[at];
    if (isInString) {
      isInString = c != '"';
      at += c == '\\';
    } else if (c == '[' || c == '{') {
      ++values;
      if (++depth > limits::jsonDepth)
        fail(name, " is nested more than ", limits::jsonDepth, " deep");
    } else {
      isInString = c == '"';
      values += c == ',';
      depth -= depth > 0 && (c == ']' || c == '}');
    }
  }
  require(values <= limits::jsonValues, name, " has more than ", limits::jsonValues, " values");
  return values;
}

} // namespace

bool Json::isNull() const { return value->kind == Kind::Null; }
bool Json::isBool() const { return value->kind == Kind::Bool; }
bool Json::isInt() const { return isNumber() && parseNumber<int64_t>(value->text); }
bool Json::isNumber() const { return value->kind == Kind::Number; }
bool Json::isString() const { return value->kind == Kind::String; }
bool Json::isArray() const { return value->kind == Kind::Array; }
bool Json::isObject() const { return value->kind == Kind::Object; }

bool Json::asBool() const {
  if (!isBool())
    reject("is not true or false");
  return value->text == "true";
}

int64_t Json::asInt() const {
  std::optional<int64_t> number = parseNumber<int64_t>(value->text);
  if (!isNumber() || !number)
    reject("is not a 64-bit integer");
  return *number;
}

double Json::asDouble() const {
  std::string_view text = value->text;
  std::optional<double> number = parseNumber<double>(text);
  if (!number || !(isNumber() || text == "Infinity" || text == "-Infinity" || text == "NaN"))
    reject("is not a number");
  return *number;
}

std::string_view Json::asString() const {
  if (!isString())
    reject("is not a string");
  return value->text;
}

std::vector<Json> Json::elements() const {
  if (!isArray())
    reject("is not an array");
  std::vector<Json> result;
  for (const JsonNode *element = value->begin(); element != value->end(); element = element->end())
    result.push_back({document, element});
  return result;
}

std::vector<Json::Member> Json::members() const {
  if (!isObject())
    reject("is not an object");
  std::vector<Member> result;
  for (const JsonNode *member = value->begin(); member != value->end(); member = member->end())
    result.emplace_back(member->key, Json(document, member));
  return result;
}

Json::Member Json::asUnion() const {
  if (!isObject() || value->extent == 1 || value->begin()->end() != value->end())
    reject("is not an object with one member");
  return {value->begin()->key, Json(document, value->begin())};
}

Json Json::operator[](std::string_view key) const {
  if (!isObject())
    reject("is not an object");
  const JsonNode *member = findMember(*value, key);
  if (!member)
    reject(concatenate("has no member \"", key, "\""));
  return {document, member};
}

std::optional<Json> Json::find(std::string_view key) const {
  if (!isObject())
    reject("is not an object");
  const JsonNode *member = findMember(*value, key);
  if (!member || member->kind == Kind::Null)
    return std::nullopt;
  return Json(document, member);
}

void Json::reject(std::string_view problem) const {
  std::string path;
  for (const JsonNode *parent = document->nodes.data(); parent != value;) {
    const JsonNode *child = parent->begin();
    size_t index = 0;
    for (; child->end() <= value; child = child->end())
      ++index;
    path += parent->kind == Kind::Array ? concatenate("[", index, "]")
                                        : concatenate(path.empty() ? "" : ".", child->key);
    parent = child;
  }
  fail(document->name, ": ", path.empty() ? "the top level" : path, " ", problem);
}

JsonDocument::JsonDocument(std::string_view text, std::string name) : name(std::move(name)) {
  if (text.size() > limits::jsonBytes)
    fail(this->name, " is over the limit of ", formatBytes(limits::jsonBytes));
  nodes.reserve(countValues(text, this->name));
  strings = text;
  // The iterative parser keeps deep nesting off the call stack. Numbers stay text, so that the
  // standard library rounds them.
  constexpr unsigned flags = rapidjson::kParseInsituFlag | rapidjson::kParseIterativeFlag |
                             rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  rapidjson::InsituStringStream stream(strings.data());
  NodeCollector collector(nodes);
  if (rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, collector);
      result.IsError())
    fail(this->name, " is not valid JSON at byte ", result.Offset(), ": ",
         rapidjson::GetParseError_En(result.Code()));
}

JsonDocument::~JsonDocument() = default;

Json JsonDocument::root() const { return {this, nodes.data()}; }

std::string quoteJson(std::string_view text) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer>(buffer).String(text.empty() ? "" : text.data(),
                                                            text.size());
  return {buffer.GetString(), buffer.GetSize()};
}

} // namespace tcc
