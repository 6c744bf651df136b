"""What `CodeCodec` shows of a reply while it arrives."""

import json
from random import Random

import pytest

from lite_agent import CodecError, ModelResponse, ModelSettings, Text, UserMessage
from lite_agent.codecs import CodeCodec
from lite_agent.codemode import CodeMode
from lite_agent.core import AssistantMessage, History, ModelRequest, Reasoning, TextDelta

TOOLS = [CodeMode()]
AWKWARD = ' a "b" \\ {c}\n\té 🙂 </think> '


def action(code="", response="", thinking=""):
    return json.dumps({"thinking": thinking, "code": code, "response": response})


class Reading:
    def __init__(self, choice=None, **options):
        settings, self.deltas, self.fed = ModelSettings(tool_choice=choice), [], ""
        messages = History([UserMessage.of("Go.")])
        request = ModelRequest(messages=messages, tools=TOOLS, settings=settings)
        self.decoder = CodeCodec(**options).decoder(request, self.deltas.append)

    def feed(self, text, size=1):
        self.fed += text
        for at in range(0, len(text), size):
            self.decoder.feed(TextDelta(text[at : at + size]))
        return self.shown

    @property
    def shown(self):
        kinds = ("reasoning_delta", "text_delta")
        return tuple("".join(it.text for it in self.deltas if it.type == kind) for kind in kinds)

    def finish(self, reason="stop"):
        raw = ModelResponse(AssistantMessage((Text(self.fed),)), reason)
        self.message = self.decoder.finish(raw).message
        thoughts = [it.text for it in self.message.parts if isinstance(it, Reasoning)]
        return "".join(thoughts), self.message.text


@pytest.mark.parametrize("opening", ["", "\ufeff\n", "```json\r\n", "<think>\n</think>\n"])
def test_thinking_and_the_response_are_shown_as_they_arrive(opening):
    reading = Reading()
    assert reading.feed(opening + '{"thinking": "Eas') == ("Eas", "")
    assert reading.feed('y.", "code": "", "response": "It\\ni\\u00') == ("Easy.", "It\ni")
    assert reading.feed('e9 5."}') == reading.finish() == reading.shown == ("Easy.", "It\nié 5.")


def test_a_think_block_is_shown_as_it_arrives():
    assert Reading().feed("<think>\nLet me </thi") == ("Let me", "")
    assert Reading(thinking=True).feed("Let me") == ("Let me", "")


@pytest.mark.parametrize(
    "reply",
    [
        action("print(5)", response="It is 6."),
        '{"response": "It is 6.", "code": "print(5)"}',
        "It is 6.\n```python\nprint(5)\n```",
    ],
)
def test_a_guess_beside_a_program_is_never_shown_as_the_answer(reply):
    reading = Reading()
    reading.feed(reply)
    assert reading.finish()[1] == reading.shown[1] == "" and reading.message.calls


@pytest.mark.parametrize("options", [{"require_execution": True}, {"choice": "required"}])
def test_an_answer_that_will_be_refused_is_not_shown(options):
    reading = Reading(**options)
    reading.feed(action(response="6?"))
    with pytest.raises(CodecError):
        reading.finish()
    assert reading.shown == ("", "")


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ('{"thinking": "Hm", "code": "", "response": "It is', ("Hm", "It is")),
        ('{"thinking": "Hm", "code": "print(5)", "response": "It is', ("Hm", "")),
        ('{"thinking": "Hm', ("Hm", "")),
    ],
)
def test_a_reply_that_is_cut_short_keeps_its_words_without_the_form(cut, kept):
    reading = Reading()
    reading.feed(cut)
    assert reading.finish("max_tokens") == reading.shown == kept and not reading.message.calls


def test_the_deltas_add_up_to_the_reply_in_any_form_and_split():
    random = Random(8)
    for _ in range(400):
        fields = [
            ("thinking", random.choice(["", None, AWKWARD])),
            ("code", random.choice(["", " ", None, "print('}')"])),
            ("response", random.choice([AWKWARD, "5", [5], {"code": "x"}])),
            *random.choice([[], [], [("other", 1)]]),
        ]
        if random.random() < 0.5:
            random.shuffle(fields)
        layout = {"ensure_ascii": random.random() < 0.5, "indent": random.choice([None, 2])}
        reply = random.choice(["", "", "<think> a\n b \n</think>\n"])
        reply += random.choice(["{}", "{}", "```json\n{}\n```", "Here:\n{}", "{}\nMore."]).format(
            json.dumps(dict(fields), **layout)
        )
        whole, split = Reading(), Reading()
        whole.fed = reply
        split.feed(reply, random.randint(1, 12))
        assert whole.finish() == split.finish() == whole.shown == split.shown, reply
