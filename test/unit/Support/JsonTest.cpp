#include "tcc/Support/Json.h"

#include <catch2/catch.hpp>

#include <cmath>

using namespace tcc;
using Catch::Contains;

TEST_CASE("numbers keep every bit") {
  JsonDocument document(
      R"([9223372036854775807, 0.1, 5e-324, -3.4028234663852886e+38, -Infinity, "NaN", 3, 1.0])",
      "doc");
  std::vector<Json> values = document.root().elements();
  CHECK(values[0].asInt() == INT64_MAX);
  CHECK(values[1].asDouble() == 0.1);
  CHECK(values[2].asDouble() == 5e-324);
  CHECK(values[3].asDouble() == -3.4028234663852886e+38);
  CHECK(values[4].asDouble() == -HUGE_VAL);
  CHECK(std::isnan(values[5].asDouble()));
  CHECK(values[6].asDouble() == 3);
  CHECK_FALSE(values[7].isInt());
}

TEST_CASE("members are found past nested values") {
  JsonDocument document(R"({"a": {"b": [[], {}]}, "none": null, "b": "x\n\u00e9", "t": true})",
                        "d");
  Json root = document.root();
  CHECK(root["b"].asString() == "x\né");
  CHECK(root["t"].asBool());
  CHECK(root["a"].asUnion().second.elements().size() == 2);
  CHECK(root["none"].isNull());
  CHECK_FALSE(root.find("none"));
  CHECK(root.members().size() == 4);
}

TEST_CASE("a wrong kind of value is reported with its path") {
  JsonDocument document(R"({"nodes": [1, {"size": "3"}]})", "doc");
  Json node = document.root()["nodes"].elements()[1];
  CHECK_THROWS_WITH(node["size"].asInt(), "doc: nodes[1].size is not a 64-bit integer");
  CHECK_THROWS_WITH(node["size"].asDouble(), "doc: nodes[1].size is not a number");
  CHECK_THROWS_WITH(node["name"], "doc: nodes[1] has no member \"name\"");
  CHECK_THROWS_WITH(document.root().elements(), "doc: the top level is not an array");
}

TEST_CASE("text that is not JSON is refused") {
  std::string text = GENERATE(as<std::string>(), "", " ", "{", "[1,]", "{} x", "]");
  CHECK_THROWS_WITH(JsonDocument(text, "doc"), Contains("doc is not valid JSON"));
}

TEST_CASE("nesting is refused before it can exhaust the stack") {
  CHECK_THROWS_WITH(JsonDocument(std::string(100000, '['), "doc"),
                    "doc is nested more than 256 deep");
}
