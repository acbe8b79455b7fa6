#include "Secret.h"

#include "Failure.h"
#include "tcc/Support/SharedLibrary.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>

namespace tcc::runtime {

/// These functions are the same in OpenSSL 1.1 and 3.
struct Secret::Library {
  SharedLibrary library{{"libcrypto.so.3", "libcrypto.so.1.1"}};
  TCC_IMPORT(RAND_bytes);
  TCC_IMPORT(HMAC);
  TCC_IMPORT(EVP_sha256);
  TCC_IMPORT(EVP_aes_256_gcm);
  TCC_IMPORT(EVP_CIPHER_CTX_new);
  TCC_IMPORT(EVP_CIPHER_CTX_free);
  TCC_IMPORT(EVP_CIPHER_CTX_ctrl);
  TCC_IMPORT(EVP_CipherInit_ex);
  TCC_IMPORT(EVP_CipherUpdate);
  TCC_IMPORT(EVP_CipherFinal_ex);
};

static unsigned char *bytesOf(std::string &text) {
  return reinterpret_cast<unsigned char *>(text.data());
}

Secret::Secret(std::string text) : text(std::move(text)) {
  constexpr size_t shortest = 16;
  require(this->text.size() >= shortest, "the job's secret must have at least ", shortest,
          " characters; make one with TCC_SECRET=$(openssl rand -hex 32)");
  try {
    crypto = std::make_shared<Library>();
  } catch (const Error &error) {
    failWith(TCC_NO_DEVICE, "cannot load OpenSSL's libcrypto (", error.what(),
             "), with which ranks prove the job's secret; install libssl3 or its like");
  }
}

std::string Secret::makeNonce() const {
  std::string nonce(nonceBytes, '\0');
  if (crypto->RAND_bytes(bytesOf(nonce), nonceBytes) != 1)
    failWith(TCC_INTERNAL_ERROR, "OpenSSL has no random numbers");
  return nonce;
}

bool Secret::runCipher(bool encrypts, std::string_view context, std::string &data,
                       std::string &tag) const {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> key{};
  constexpr std::array<unsigned char, 12> iv{}; // Each key serves one message.
  std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX *)> owner(crypto->EVP_CIPHER_CTX_new(),
                                                                    crypto->EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX *cipher = owner.get();
  auto passTag = [&](int request) {
    return crypto->EVP_CIPHER_CTX_ctrl(cipher, request, tagBytes, tag.data()) == 1;
  };
  int count = 0;
  return cipher &&
         crypto->HMAC(crypto->EVP_sha256(), text.data(), static_cast<int>(text.size()),
                      reinterpret_cast<const unsigned char *>(context.data()), context.size(),
                      key.data(), nullptr) &&
         crypto->EVP_CipherInit_ex(cipher, crypto->EVP_aes_256_gcm(), nullptr, key.data(),
                                   iv.data(), encrypts) == 1 &&
         crypto->EVP_CipherUpdate(cipher, bytesOf(data), &count, bytesOf(data),
                                  static_cast<int>(data.size())) == 1 &&
         (encrypts || passTag(EVP_CTRL_GCM_SET_TAG)) &&
         crypto->EVP_CipherFinal_ex(cipher, bytesOf(data) + count, &count) == 1 &&
         (!encrypts || passTag(EVP_CTRL_GCM_GET_TAG));
}

std::string Secret::seal(std::string_view context, std::string_view message) const {
  std::string data(message), tag(tagBytes, '\0');
  if (!runCipher(/*encrypts=*/true, context, data, tag))
    failWith(TCC_INTERNAL_ERROR, "OpenSSL cannot encrypt with AES-GCM");
  return tag + data;
}

std::optional<std::string> Secret::open(std::string_view context, std::string_view sealed) const {
  if (sealed.size() < tagBytes)
    return std::nullopt;
  std::string tag(sealed.substr(0, tagBytes)), data(sealed.substr(tagBytes));
  return runCipher(/*encrypts=*/false, context, data, tag) ? std::optional(data) : std::nullopt;
}

} // namespace tcc::runtime
