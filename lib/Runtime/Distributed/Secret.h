#pragma once

#include <memory>
#include <optional>
#include <string>

namespace tcc::runtime {

/// What only the ranks of one job know. OpenSSL's libcrypto does the work, and is loaded on demand.
class Secret {
public:
  /// Throws tcc::Error if the text is too short, and a Failure if libcrypto is missing.
  explicit Secret(std::string text);

  static constexpr size_t nonceBytes = 32, tagBytes = 16;
  std::string makeNonce() const;

  /// Encrypts and signs with AES-GCM, under the HMAC of `context` as the key. No two messages may
  /// have the same context. The result is longer by tagBytes.
  std::string seal(std::string_view context, std::string_view message) const;
  /// None unless a holder of the secret sealed it, in this context.
  std::optional<std::string> open(std::string_view context, std::string_view sealed) const;

private:
  struct Library;
  bool runCipher(bool encrypts, std::string_view context, std::string &data,
                 std::string &tag) const;

  std::string text;
  std::shared_ptr<const Library> crypto;
};

} // namespace tcc::runtime
