#include "tcc/Target/Identifiers.h"

#include "tcc/Object/HostCode.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace tcc {

/// Keywords of C and C++, and the lower-case macros of compilers and standard headers.
constexpr StringRef reservedWords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await "
    "co_return co_yield compl complex concept const const_cast consteval constexpr constinit "
    "continue decltype default delete do double dynamic_cast else enum errno explicit export "
    "extern "
    "false float for friend goto i386 if imaginary inline int linux long mutable namespace new "
    "noexcept noreturn not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert "
    "static_cast "
    "stderr stdin stdout struct switch template this thread_local throw true try typedef typeid "
    "typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor "
    "xor_eq";

/// NAME_create and NAME_destroy would replace functions of the C library.
constexpr StringRef reservedPrefixes = "cnd epoll mtx memfd pthread sem thrd timer timerfd tss";

static bool isListed(StringRef words, StringRef word) {
  return llvm::is_contained(llvm::split(words, ' '), word);
}

/// The runs of letters and digits in `name`, joined by single underscores.
static std::string joinWords(StringRef name) {
  std::string joined;
  for (char c : name)
    if (llvm::isAlnum(c))
      joined += c;
    else if (!joined.empty() && joined.back() != '_')
      joined += '_';
  return StringRef(joined).rtrim('_').str();
}

static bool belongsToRuntime(StringRef name) {
  return name.equals_insensitive("tcc") || name.starts_with_insensitive("tcc_");
}

bool isIdentifier(StringRef name) {
  return !name.empty() && llvm::isAlpha(name[0]) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

std::string safeModelName(StringRef name) {
  std::string safe = joinWords(name);
  if (safe.empty())
    return "model";
  if (!isIdentifier(safe) || belongsToRuntime(safe) || isListed(reservedPrefixes, safe))
    return "model_" + safe;
  return safe;
}

std::string commentText(StringRef text) {
  std::string safe;
  for (char c : text) {
    bool endsOrStartsComment = c == '/' && !safe.empty() && safe.back() == '*';
    endsOrStartsComment |= c == '*' && !safe.empty() && safe.back() == '/';
    safe += !llvm::isPrint(c) || c == '\\' || c == '?' || endsOrStartsComment ? '_' : c;
  }
  return safe;
}

std::string ParameterNames::claim(StringRef name) {
  std::string base = StringRef(joinWords(name)).lower();
  if (!isIdentifier(base) || belongsToRuntime(base))
    base = joinWords("arg_" + base);
  if (isListed(reservedWords, base) || base.ends_with("_t"))
    base += "_arg";
  std::string unique = base;
  for (int suffix = 2; !taken.insert(unique).second; ++suffix)
    unique = concatenate(base, "_", suffix);
  return unique;
}

} // namespace tcc
