#include "src/jit/declarations.hpp"

#include <map>

#include "src/jit/tokens.hpp"

namespace raddle::detail {
namespace {

/// Of each macro, the tokens of all its definitions.
using Macros = std::map<std::string_view, Words>;

struct Code {
  std::vector<std::string_view> tokens;
  Macros macros;
};

/// `<<<` becomes one token.
void append_token(std::vector<std::string_view>& tokens, std::string_view token) {
  const std::size_t count = tokens.size();
  if (token == "<" && count >= 2 && tokens[count - 2].end() + 1 == token.begin() && tokens[count - 2] == "<" &&
      tokens.back() == "<") {
    tokens.pop_back();
    tokens.back() = {token.begin() - 2, token.end()};
  } else {
    tokens.push_back(token);
  }
}

const char* end_of_directive(std::string_view text, std::string_view first) {
  std::size_t end = text.find('\n', static_cast<std::size_t>(first.data() - text.data()));
  while (end != std::string_view::npos && text[text.find_last_not_of('\r', end - 1)] == '\\') {
    end = text.find('\n', end + 1);
  }
  return text.data() + std::min(end, text.size());
}

Code without_directives(std::string_view text) {
  Code code;
  const std::vector<std::string_view> all = tokens_of(text);
  for (auto token = all.begin(); token != all.end();) {
    if (*token != "#") {
      append_token(code.tokens, *token++);
      continue;
    }
    std::vector<std::string_view> directive;
    for (const char* end = end_of_directive(text, *token); token != all.end() && token->data() < end; ++token) {
      append_token(directive, *token);
    }
    if (directive.size() > 2 && directive[1] == "define") {
      code.macros[directive[2]].insert(directive.begin() + 3, directive.end());
    }
  }
  return code;
}

void mention(std::string_view token, const Macros& macros, Words& mentions) {
  const auto macro = macros.find(token);
  if (!mentions.insert(token).second || macro == macros.end()) return;
  for (const std::string_view inner : macro->second) mention(inner, macros, mentions);
}

/// The length of the bracketed group that starts the tokens, 1 for any other token, and 0 if brackets do not match.
std::size_t group_length(Tokens tokens) {
  int depth = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (is_one_of(tokens[at], {"(", "[", "{"})) ++depth;
    if (is_one_of(tokens[at], {")", "]", "}"})) --depth;
    if (depth <= 0) return depth == 0 ? at + 1 : 0;
  }
  return 0;
}

/// The length of what opens or closes a namespace or an `extern "C"` block, or 0.
std::size_t scope_length(Tokens tokens) {
  if (tokens[0] == "}") return 1;
  if (tokens.size() < 3) return 0;
  if (tokens[0] == "extern" && tokens[2] == "{") return 3;
  if (tokens[tokens[0] == "inline" ? 1 : 0] != "namespace") return 0;
  const auto end = std::ranges::find_if(tokens, [](std::string_view token) { return is_one_of(token, {"{", ";"}); });
  return end != tokens.end() && *end == "{" ? static_cast<std::size_t>(end - tokens.begin()) + 1 : 0;
}

/// The length of a macro's call that stands for whole declarations, or 0.
std::size_t expansion_length(Tokens tokens, const Macros& macros) {
  Words body;
  if (macros.contains(tokens[0])) mention(tokens[0], macros, body);
  if (!body.contains(";") && !body.contains("}")) return 0;
  return tokens.size() > 1 && tokens[1] == "(" ? 1 + group_length(tokens.subspan(1)) : 1;
}

/// A declaration without its initialisers and template arguments. Of a bracketed group it has the opening bracket.
struct Outline {
  std::vector<std::string_view> tokens;
  std::size_t length = 0;  // of the declaration; 0 if it does not end
};

Outline outline_of(Tokens tokens) {
  Outline outline;
  int angles = 0;
  bool in_initialiser = false;
  bool is_operator = false;
  bool is_type = false;
  for (std::size_t at = 0, length = 0; at < tokens.size(); at += length) {
    const std::string_view token = tokens[at];
    length = group_length(tokens.subspan(at));
    if (length == 0) break;
    if (token == "," && angles == 0) in_initialiser = false;
    if (in_initialiser && token != ";") continue;
    if (token == "<" && !is_operator) ++angles;
    if (angles > 0 && token != ";") {
      if (token == ">") --angles;
      continue;
    }
    is_operator = is_operator || token == "operator";
    is_type = is_type || is_one_of(token, {"struct", "class", "union", "enum"});
    in_initialiser = token == "=" && !is_operator;
    const bool is_body = token == "{" && at > 0 && (!is_type || tokens[at - 1] == ")");
    const bool goes_on = at + length < tokens.size() && is_one_of(tokens[at + length], {"{", ",", ";"});
    outline.tokens.push_back(token);
    if (token == ";" || (is_body && !goes_on)) return {outline.tokens, at + length};
  }
  return {};
}

Words names_in(Tokens outline, const Macros& macros) {
  const auto has = [&](std::string_view word) { return std::ranges::find(outline, word) != outline.end(); };
  if (has("operator") || has("enum") || has("static_assert") || (has("using") && has("namespace"))) return {};
  Words names;
  for (std::size_t at = 0; at + 1 < outline.size(); ++at) {
    const std::string_view word = outline[at];
    const std::string_view next = outline[at + 1];
    const bool is_attribute =
        is_one_of(word, {"alignas", "decltype", "requires"}) || (word.starts_with("__") && word.ends_with("__"));
    if (!is_word_character(word[0]) || is_attribute) continue;
    const bool has_bases = next == ":" && outline[at + 2] != ":";  // an outline does not end in a colon
    if (!has_bases && !is_one_of(next, {"(", "[", "{", "=", ",", ";", "final"})) continue;
    names.insert(word);
    if (next != "(" || macros.contains(word)) continue;
    if (at >= 3 && outline[at - 1] == ":") names.insert(outline[at - 3]);  // a member comes with its class
    break;
  }
  return names;
}

}  // namespace

std::optional<std::vector<Declaration>> declarations_of(std::string_view text) {
  const Code code = without_directives(text);
  std::vector<Declaration> declarations;
  for (Tokens rest = code.tokens; !rest.empty();) {
    if (const std::size_t length = scope_length(rest); length != 0) {
      rest = rest.subspan(length);
      continue;
    }
    const std::size_t expansion = expansion_length(rest, code.macros);
    const Outline outline = expansion != 0 ? Outline{{}, expansion} : outline_of(rest);
    if (outline.length == 0) return std::nullopt;
    const Tokens own = rest.first(outline.length);
    Declaration declaration{{own.begin(), own.end()}, {}, names_in(outline.tokens, code.macros)};
    for (const std::string_view token : own) mention(token, code.macros, declaration.mentions);
    declarations.push_back(std::move(declaration));
    rest = rest.subspan(outline.length);
  }
  return declarations;
}

}  // namespace raddle::detail
