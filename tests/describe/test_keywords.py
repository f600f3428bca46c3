import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.describe.keywords import are_forms_of_one_word, is_english_filler
from tests.helpers import blobs, segments

pytestmark = pytest.mark.usefixtures("no_stability")

TOPICS = {
    "latin": (["refund", "o'clock", "café"], "the my is"),
    "cyrillic": (["доставка", "карта", "перевод"], "и не моя"),
    "greek": (["λογαριασμός", "κάρτα", "μεταφορά"], "και το μου"),
    "hindi": (["हिन्दी", "किताब", "बैंकिंग"], "का है में"),
    "persian": (["می\u200cخواهم", "کارت", "حساب"], "از به که"),  # noqa: RUF001
}


def topics(words, common, n=900):
    vectors, truth = blobs(n, 12, k=3)
    text = [f"{common} {words[topic].upper()}, {row}!" for row, topic in enumerate(truth)]
    embedding = pa.array(vectors.tolist(), pa.list_(pa.float32()))
    return {"id": np.arange(n), "text": text, "embedding": embedding}, truth


@pytest.mark.parametrize("script", TOPICS)
def test_keywords_are_whole_words_that_set_a_topic_apart(work, script):
    words, common = TOPICS[script]
    columns, truth = topics(words, common)
    work.write(columns)
    work.run(2)
    run = shc.cut(work.store, [3, 2])
    found = {
        row["segment"]: row
        for row in pq.read_table(f"{run.path}/segments.parquet").to_pylist()
        if row["k"] == 3
    }
    for topic, word in enumerate(words):
        row = found[segments(run)[truth == topic][0]]
        assert (row["keywords"], row["description"], row["rule"]) == ([word], word, None)
        assert word.upper() in row["central_text"]
    coarse = [segment["keywords"] for segment in run.summary["levels"][1]["segments"]]
    assert sorted(word for keywords in coarse for word in keywords) == sorted(words)


@pytest.mark.parametrize(
    ("words", "filler"),
    [
        (["信用卡", "退款", "iphone"], ["我的", "已经", "为什么", "请问", "今天", "没有"]),
        (["パスワード", "返金", "配送料"], ["です", "ました", "が", "を", "今日", "ください"]),
        (["เงิน", "พัสดุ", "รหัส"], ["ของ", "ฉัน", "ไม่", "ได้", "วันนี้", "ครับ"]),
    ],
    ids=["chinese", "japanese", "thai"],
)
def test_texts_without_spaces_get_whole_words_too(work, words, filler):
    columns, truth = topics(words, "")
    rng = np.random.default_rng(0)
    text = ["".join(rng.permutation([words[topic], *rng.choice(filler, 4)])) for topic in truth]
    work.write(columns | {"text": text})
    run = work.run(3)
    found = [run.summary["segments"][segments(run)[truth == n][0]]["keywords"] for n in range(3)]
    assert [keywords[0] for keywords in found] == words


@pytest.mark.parametrize("text", [None, "", "1 2 3", "same words"])
def test_texts_without_telling_words_leave_a_description_without_components(work, text):
    work.write(topics(*TOPICS["latin"])[0] | {"text": pa.array([text] * 900, pa.string())})
    found = work.run(3, features_text="text").summary["segments"]
    assert [segment["keywords"] for segment in found] == [[]] * 3
    assert all(s["description"].startswith("apart in embedding, by ") for s in found)


def test_filler_of_any_language_and_further_forms_of_a_word_are_left_out(work):
    words = [
        ["karte", "karten", "gesperrt"],
        ["zins", "zinsen", "hoch"],
        ["konto", "kontos", "neu"],
    ]
    columns, truth = topics(["", "", ""], "")
    rng = np.random.default_rng(1)
    # The first topic uses "und" over twice as often as the others do.
    chances = np.where(truth[:, None] == 0, [0.7, 0.5, 0.6, 0.5], [0.7, 0.5, 0.6, 0.2])
    text = [
        " ".join(np.array([*words[topic], "und"])[rng.random(4) < chance])
        for topic, chance in zip(truth, chances, strict=True)
    ]
    work.write(columns | {"text": text})
    found = [segment["keywords"] for segment in work.run(3).summary["segments"]]
    assert sorted(found) == [["karte", "gesperrt"], ["konto", "neu"], ["zins", "hoch"]]


def test_words_that_few_texts_of_a_broad_topic_use_are_no_filler(work):
    columns, truth = topics(["", "", ""], "")
    vocabulary = np.array([[f"{letter}{topic}" for letter in "abcdefghij"] for topic in range(3)])
    picks = np.random.default_rng(1).integers(10, size=len(truth))
    work.write(columns | {"text": vocabulary[truth, picks]})
    assert [len(segment["keywords"]) for segment in work.run(3).summary["segments"]] == [8] * 3


def test_english_filler_can_lead_keywords_but_not_follow_them(work):
    columns, truth = topics(["", "", ""], "")
    phrases = ["top up", "refund late didn't", "pin code"]
    text = [phrases[topic] for topic in truth]
    work.write(columns | {"text": text})
    found = [segment["keywords"] for segment in work.run(3).summary["segments"]]
    assert sorted(found) == [["code", "pin"], ["late", "refund"], ["top", "up"]]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("work:working charged:charging fee:fees ship:shipping atms:atm's карта:картой", True),
        ("transfer:transaction contact:contactless cat:car us:use win10:win11", False),
    ],
)
def test_forms_of_one_word(pairs, expected):
    for first, second in (pair.split(":") for pair in pairs.split()):
        assert are_forms_of_one_word(first, second) is expected, (first, second)
        assert are_forms_of_one_word(second, first) is expected


def test_contractions_are_filler_and_possessives_are_not():
    assert all(map(is_english_filler, ["i'm", "can't", "won\u2019t", "hasn't", "it's", "they've"]))
    assert not any(map(is_english_filler, ["bank's", "top", "bill", "ca"]))
