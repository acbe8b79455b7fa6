"""What a program without Transformers must know of a tokenizer: the stop tokens, and the text
around each message."""

from typing import Any

QUESTION, ANSWER, FOLLOW_UP = "TccQuestion", "TccAnswer", "TccFollowUp"


def render(tokenizer: Any, *texts: str) -> str:
    roles = "user", "assistant", "user"
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))


def conventions(settings: Any, tokenizer: Any) -> dict[str, Any]:
    """`settings` is the model's GenerationConfig."""
    ends = settings.eos_token_id
    stops = [ends] if isinstance(ends, int) else list(ends or ())
    chat = None
    if tokenizer is not None and tokenizer.chat_template:
        first, has_question, after = render(tokenizer, QUESTION).partition(QUESTION)
        rest = render(tokenizer, QUESTION, ANSWER, FOLLOW_UP).partition(ANSWER)[2]
        between, has_follow_up, _ = rest.partition(FOLLOW_UP)
        between = between.lstrip()
        # The token that closes an answer is not always among the model's ends of text.
        closing = tokenizer.encode(between, add_special_tokens=False)[:1]
        if has_question and has_follow_up and set(closing) & {*tokenizer.added_tokens_decoder}:
            stops += [token for token in closing if token not in stops]
            chat = {"first": first, "between": between, "after": after}
    return {"stop_tokens": stops, "chat": chat}
