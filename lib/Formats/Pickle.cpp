#include "Pickle.h"

#include "tcc/Support/Error.h"

#include <algorithm>
#include <unordered_map>

namespace tcc {
namespace {

using Kind = PickleValue::Kind;

// A tensor takes about 100 bytes and 25 values.
constexpr size_t mostBytes = 64 << 20;
constexpr size_t mostValues = 4 << 20;
constexpr size_t mostOpenMarks = 64;

/// Those of protocol 2 that plain data needs.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  PersistentId = 'Q',
  Reduce = 'R',
  OldString4 = 'T',
  OldString1 = 'U',
  Unicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  Get1 = 'h',
  Get4 = 'j',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  True = 0x88,
  False = 0x89,
  Long = 0x8a,
};

class Machine {
public:
  Machine(std::string_view bytes, std::deque<PickleValue> &values,
          bool (*isKnown)(std::string_view))
      : rest(bytes), size(bytes.size()), values(values), isKnown(isKnown) {}

  size_t consumed() const { return size - rest.size(); }

  const PickleValue *run() {
    for (Opcode opcode = next(); opcode != Opcode::Stop; opcode = next())
      step(opcode);
    require(stack.size() == 1 && marks.empty(), "the pickle does not end with one value");
    return stack.back();
  }

private:
  using Items = std::vector<PickleValue *>;

  /// Marks a call that makes no tensor. What the pickle goes on to put in it is dropped.
  static constexpr int64_t isObject = 1;

  Opcode next() { return static_cast<Opcode>(readUnsigned(1)); }

  void step(Opcode opcode) {
    switch (opcode) {
    case Opcode::Protocol:
      return checkProtocol(readUnsigned(1));
    case Opcode::Mark:
      require(marks.size() < mostOpenMarks, "the pickle nests more than ", mostOpenMarks, " deep");
      return marks.push_back(stack.size());
    case Opcode::None:
      return make({});
    case Opcode::True:
    case Opcode::False:
      return make({.kind = Kind::Bool, .integer = opcode == Opcode::True});
    case Opcode::Int1:
    case Opcode::Int2:
      return make({.kind = Kind::Int,
                   .integer = static_cast<int64_t>(readUnsigned(opcode == Opcode::Int1 ? 1 : 2))});
    case Opcode::Int4:
      return make({.kind = Kind::Int, .integer = readSigned(4)});
    case Opcode::Long:
      return readLong(readUnsigned(1));
    case Opcode::Float:
      return make({.kind = Kind::Float, .text = take(sizeof(double))});
    case Opcode::Unicode:
    case Opcode::OldString4:
    case Opcode::OldString1:
      return make(
          {.kind = Kind::String, .text = take(readUnsigned(opcode == Opcode::OldString1 ? 1 : 4))});
    case Opcode::EmptyTuple:
      return make({.kind = Kind::Tuple});
    case Opcode::EmptyList:
      return make({.kind = Kind::List});
    case Opcode::EmptyDict:
      return make({.kind = Kind::Dict});
    case Opcode::Tuple:
      return make({.kind = Kind::Tuple, .items = popToMark()});
    case Opcode::Tuple1:
      return make({.kind = Kind::Tuple, .items = pop(1)});
    case Opcode::Tuple2:
      return make({.kind = Kind::Tuple, .items = pop(2)});
    case Opcode::Tuple3:
      return make({.kind = Kind::Tuple, .items = pop(3)});
    case Opcode::Append:
      return extend(Kind::List, pop(1));
    case Opcode::Appends:
      return extend(Kind::List, popToMark());
    case Opcode::SetItem:
      return extend(Kind::Dict, pop(2));
    case Opcode::SetItems:
      return extend(Kind::Dict, popToMark());
    case Opcode::Build: // Attributes, such as a state dict's `_metadata`, or a subclass's settings.
      pop(1);
      return extend(Kind::Dict, {});
    case Opcode::Put1:
    case Opcode::Put4:
      return remember(readUnsigned(opcode == Opcode::Put1 ? 1 : 4));
    case Opcode::Get1:
    case Opcode::Get4:
      return recall(readUnsigned(opcode == Opcode::Get1 ? 1 : 4));
    case Opcode::Global:
      return make({.kind = Kind::Global, .text = readGlobal()});
    case Opcode::PersistentId:
      return make({.kind = Kind::Persistent, .items = copyOfTuple(*pop(1)[0])});
    case Opcode::Reduce:
      return call(pop(2));
    case Opcode::NewObject:
      call(pop(2));
      top().integer = isObject;
      return;
    case Opcode::Stop:
      break;
    }
    fail("the pickle has the opcode 0x", std::hex, static_cast<int>(opcode),
         ", which plain tensors do not need");
  }

  static void checkProtocol(uint64_t protocol) {
    require(protocol == 2, "the pickle has protocol ", protocol,
            "; save the file without pickle_protocol");
  }

  std::string_view take(uint64_t count) {
    require(count <= rest.size(), "the pickle is cut short");
    require(consumed() + count <= mostBytes, "the pickle is over ", mostBytes >> 20, " MiB");
    std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }

  uint64_t readUnsigned(uint64_t width) {
    uint64_t value = 0;
    take(width).copy(reinterpret_cast<char *>(&value), width);
    return value;
  }

  int64_t readSigned(uint64_t width) {
    uint64_t value = readUnsigned(width), unused = (64 - 8 * width) % 64;
    return static_cast<int64_t>(value << unused) >> unused;
  }

  void readLong(uint64_t width) {
    if (width > sizeof(int64_t))
      return make({.kind = Kind::HugeInt, .text = take(width)});
    make({.kind = Kind::Int, .integer = readSigned(width)});
  }

  std::string_view readGlobal() {
    size_t middle = rest.find('\n');
    std::string_view global =
        take(middle == std::string_view::npos ? middle : rest.find('\n', middle + 1));
    take(1);
    if (isKnown(global))
      return global;
    std::string name(global.substr(0, 200));
    std::ranges::replace(name, '\n', '.');
    fail("the pickle refers to ", name,
         ", which is no part of a plain tensor, and tcc runs no pickled code; export the model "
         "without tensor subclasses or custom objects");
  }

  /// Counts references too, since a short pickle can repeat a long tuple many times.
  void spend(size_t count) {
    spent += count;
    require(spent <= mostValues, "the pickle has more than ", mostValues, " values");
  }

  void push(PickleValue *value) {
    spend(1);
    stack.push_back(value);
  }

  void make(PickleValue value) { push(&values.emplace_back(std::move(value))); }

  void requireOnStack(size_t count) const {
    require(stack.size() - (marks.empty() ? 0 : marks.back()) >= count,
            "the pickle takes a value from an empty stack");
  }

  PickleValue &top() const {
    requireOnStack(1);
    return *stack.back();
  }

  Items pop(size_t count) {
    requireOnStack(count);
    Items items(stack.end() - static_cast<ptrdiff_t>(count), stack.end());
    stack.resize(stack.size() - count);
    return items;
  }

  Items popToMark() {
    require(!marks.empty(), "the pickle closes a group that it did not open");
    Items items = pop(stack.size() - marks.back());
    marks.pop_back();
    return items;
  }

  void extend(Kind kind, const Items &items) const {
    PickleValue &container = top();
    if (container.kind == Kind::Call && container.integer == isObject)
      return;
    require(container.kind == kind && (kind != Kind::Dict || items.size() % 2 == 0),
            "the pickle adds to a value that cannot take it");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t number) {
    spend(1);
    memo[number] = &top();
  }

  void recall(uint64_t number) {
    auto found = memo.find(number);
    require(found != memo.end(), "the pickle recalls a value that it did not keep");
    push(found->second);
  }

  Items copyOfTuple(const PickleValue &tuple) {
    require(tuple.kind == Kind::Tuple, "the pickle has another value where a tuple belongs");
    spend(tuple.items.size());
    return tuple.items;
  }

  void call(const Items &calleeAndArguments) {
    const PickleValue &callee = *calleeAndArguments[0];
    require(callee.kind == Kind::Global || callee.kind == Kind::Call,
            "the pickle calls a value that is not a global");
    Items arguments = copyOfTuple(*calleeAndArguments[1]);
    std::string_view name = callee.kind == Kind::Global ? callee.text : "";
    if (name == "collections\nOrderedDict")
      return makeOrderedDict(arguments);
    make({.kind = Kind::Call,
          .integer = makesTensor(name) ? 0 : isObject,
          .text = name,
          .items = std::move(arguments)});
  }

  /// Python 2 passes a list of pairs.
  void makeOrderedDict(const Items &arguments) {
    Items items;
    for (const PickleValue *pairs : arguments) {
      spend(pairs->items.size());
      for (const PickleValue *pair : pairs->items) {
        require(pair->items.size() == 2, "the pickle has another value where a pair belongs");
        items.insert(items.end(), pair->items.begin(), pair->items.end());
      }
    }
    make({.kind = Kind::Dict, .items = std::move(items)});
  }

  std::string_view rest;
  size_t size;
  std::deque<PickleValue> &values;
  bool (*isKnown)(std::string_view);
  Items stack;
  std::vector<size_t> marks;
  std::unordered_map<uint64_t, PickleValue *> memo;
  size_t spent = 0;
};

} // namespace

Pickle::Pickle(std::string_view bytes, bool (*isKnown)(std::string_view global)) {
  Machine machine(bytes, values, isKnown);
  result = machine.run();
  length = machine.consumed();
}

} // namespace tcc
