import pytest
from corpora import DOCUMENTS, encoder, ids, index_of
from helpers import alike
from servers import as_process, until

import bert_tf


@pytest.mark.slow
def test_an_index_is_served_and_followed(trained, served, tmp_path):
    index = index_of(index=tmp_path / "index")
    words = ["serve", f"--index={tmp_path / 'index'}", f"--reader={trained('squad')}"]
    with as_process(words, tmp_path / "log") as client:
        asked = {"query": "the boat", "top_k": 3, "where": {"lang": ["en", "de"]}}
        assert alike(client("/search", asked), index.search(**asked))
        question = DOCUMENTS[3]["text"]
        assert alike(client("/ask", {"question": question}), index.ask(question, served("squad")), 1e-4)
        assert alike(client("/predict", {"text": "a"}), encoder().predict("a"))
        assert "empty" in client("/search", {"query": " "}, status=400)["error"]
        assert "no column" in client("/search", {"query": "a", "where": "x=1"}, status=400)["error"]
        client("/search", {"query": "a", "top_k": 101}, status=400)
        client("/search", {"query": "a" * 20_000}, status=413)
        bert_tf.Index.build(None, [{"id": "new", "text": "A walrus."}], tmp_path / "index")
        until(lambda: client("/info")["index"] == {"documents": 41, "has_reader": True})
        assert ids(client("/search", {"query": "walrus", "method": "bm25"})) == ["new"]
        client.process.terminate()
        assert client.process.wait(60) == 0
