"""Transformers, PEFT and Sentence Transformers inside `protect`, beside the same calls on plain files."""

import os
import tempfile
from pathlib import Path

import pytest
import torch
from checkpoints import IDENTITY, RECIPIENT, assert_same, protect
from pipelines import downloaded, in_the_clear, tiny_config, tiny_gpt2, tokens, watching
from signing import SIGNER, TRUSTED, flipped, forge

import torchkem
from torchkem.cli import main

transformers = pytest.importorskip("transformers")
accelerate = pytest.importorskip("accelerate")
load = transformers.AutoModelForCausalLM.from_pretrained

ON_DISK = {"transformer.wte": "cpu", "transformer.wpe": "disk", "transformer.drop": "cpu", "transformer.h": "disk"}
ON_DISK |= {"transformer.ln_f": "cpu", "lm_head": "cpu"}


@pytest.fixture
def plain(tmp_path):
    tiny_gpt2().save_pretrained(tmp_path / "plain", max_shard_size="30KB")
    return tmp_path / "plain"


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A folder to protect. Nothing beside it, where temporary files go too, may ever be in the clear."""
    (root := tmp_path / "watched").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    with watching(root, pytest.fail):
        yield root / "out"


def weights(model):
    return {name: tensor.detach() for name, tensor in model.state_dict().items()}


def logits(model):
    with torch.no_grad():
        return model.eval()(tokens().to(next(model.parameters()).device)).logits


@pytest.mark.parametrize("options", [{}, {"dtype": torch.bfloat16}, {"device_map": "auto"}, {"disable_mmap": True}])
def test_a_sharded_model_comes_back_as_the_plain_one_does(plain, out, device, options):
    options = options | ({"device_map": device} if device == "cuda" else {})
    with protect(out, device=device):
        tiny_gpt2().to(device).save_pretrained(out / "model", max_shard_size="30KB")
        found = load(out / "model", **options)

    assert sorted(os.listdir(out / "model")) == sorted(os.listdir(plain))
    assert len(list(plain.glob("*.safetensors"))) > 2
    assert_same(weights(found), weights(expected := load(plain, **options)))
    assert found.device == expected.device
    assert torch.equal(logits(found), logits(expected))


def test_forgetting_protect_or_the_identity_is_an_error(out):
    with torchkem.protect(out, RECIPIENT):
        tiny_gpt2().save_pretrained(out)
        with pytest.raises(torchkem.WrongKeyError, match="identities="):
            load(out)
    with pytest.raises(Exception, match="header"):
        load(out)


def test_a_pickled_model_that_the_command_encrypted_loads(tmp_path, out):
    (model := tiny_gpt2()).config.save_pretrained(tmp_path / "old")
    torch.save(model.state_dict(), tmp_path / "old/pytorch_model.bin")
    main(["encrypt", "-r", str(RECIPIENT), "-o", str(out), str(tmp_path / "old")])
    with protect(out):
        assert_same(weights(load(out)), weights(model))


def test_what_was_saved_decrypts_to_a_plain_model(tmp_path, out, monkeypatch):
    with protect(out):
        tiny_gpt2().save_pretrained(out, max_shard_size="30KB")
    monkeypatch.setenv("TORCHKEM_IDENTITY", IDENTITY.secret_text())
    main(["decrypt", "-o", str(tmp_path / "opened"), str(out)])
    assert_same(weights(load(tmp_path / "opened")), weights(tiny_gpt2()))


def test_offloaded_layers_are_read_from_the_encrypted_files(plain, out):
    with protect(out):
        tiny_gpt2().save_pretrained(out / "model", max_shard_size="30KB")
        model = load(out / "model", device_map=ON_DISK, offload_folder="offload")
        assert model.transformer.wpe.weight.is_meta
        assert torch.equal(logits(model), logits(load(plain)))
        model.save_pretrained(out / "again")
        assert_same(weights(load(out / "again")), weights(tiny_gpt2()))


def test_an_offload_that_copies_weights_is_encrypted_inside_the_folder_and_refused_outside(plain, out):
    with protect(out):
        (model := tiny_gpt2()).config.save_pretrained(out)
        torch.save(model.state_dict(), out / "pytorch_model.bin")
        assert torch.equal(logits(load(out, device_map=ON_DISK, offload_folder=out / "offload")), logits(model))
        assert list((out / "offload").glob("*.safetensors"))
        with pytest.raises(Exception, match="refuses it"):
            load(out, device_map=ON_DISK, offload_folder="offload")


@pytest.mark.parametrize("folder", ["out/offload", "offload"])
def test_accelerates_offload_is_refused(out, folder):
    with protect(out), pytest.raises(ValueError, match="refuses it"):
        accelerate.disk_offload(tiny_gpt2(), folder, execution_device="cpu")
    assert not list(Path(folder).glob("*"))


@pytest.mark.long
@pytest.mark.parametrize("safe", [True, False])
def test_accelerates_shards_come_back(out, safe):
    with protect(out):
        accelerate.Accelerator(cpu=True).save_model(tiny_gpt2(), out, "30KB", safe_serialization=safe)
        with accelerate.init_empty_weights():
            model = transformers.GPT2LMHeadModel(tiny_config())
        model.tie_weights()
        model = accelerate.load_checkpoint_and_dispatch(model, str(out), {"": "cpu"})
    assert torch.equal(logits(model), logits(tiny_gpt2()))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("safe", [True, False])
def test_a_peft_adapter(tmp_path, out, device, safe):
    peft = pytest.importorskip("peft")
    with protect(out, device=device):
        tiny_gpt2().save_pretrained(out / "base")
        model = peft.get_peft_model(load(out / "base"), peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
        for folder in out / "adapter", tmp_path / "adapter":
            model.to(device).save_pretrained(folder, safe_serialization=safe)
        found = peft.AutoPeftModelForCausalLM.from_pretrained(out / "adapter")
        expected = peft.PeftModel.from_pretrained(tiny_gpt2(), tmp_path / "adapter")
        if safe:
            with pytest.raises(ValueError, match="refuses it"):
                peft.PeftModel.from_pretrained(load(out / "base", device_map=ON_DISK), out / "adapter")

    assert in_the_clear(tmp_path / "adapter")
    assert_same(weights(found), weights(expected))
    assert not torch.equal(logits(found), logits(tiny_gpt2()))


@pytest.mark.long
def test_distilgpt2_from_the_cache_of_links(out):
    snapshot = downloaded("distilbert/distilgpt2")
    main(["encrypt", "-r", str(RECIPIENT), "-o", str(out / "copy"), snapshot])
    with protect(out):
        load(out / "copy").save_pretrained(out / "sharded", max_shard_size="100MB")
        found = load(out / "sharded", dtype=torch.bfloat16, device_map="cpu")
    prompt = transformers.AutoTokenizer.from_pretrained(out / "copy")("Keys are", return_tensors="pt")
    expected = load(snapshot, dtype=torch.bfloat16)

    assert_same(weights(found), weights(expected))
    assert torch.equal(*(one.generate(**prompt, max_new_tokens=4, do_sample=False) for one in (found, expected)))


def test_a_sentence_transformer_with_a_dense_layer(out):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import Dense

    model = library.SentenceTransformer(downloaded("sentence-transformers/all-MiniLM-L6-v2"), device="cpu")
    model.append(Dense(384, 8))
    with protect(out):
        model.save(str(out), create_model_card=False)
        found = library.SentenceTransformer(str(out), device="cpu")

    assert len(list(out.rglob("model.safetensors"))) == 2
    assert_same(*(one.encode(["a sentence", "another"]) for one in (found, model)))


@pytest.mark.parametrize("options", [{}, {"disable_mmap": True}])
def test_a_signed_model_loads_and_a_forged_one_does_not(plain, out, device, options):
    expected, options = weights(load(plain)), options | ({"device_map": device} if device == "cuda" else {})
    with protect(out, signer=SIGNER, trusted=TRUSTED, device=device):
        tiny_gpt2().to(device).save_pretrained(out, max_shard_size="30KB")
        assert_same(weights(load(out, **options)), expected)
        forge(max(out.glob("*.safetensors")), flipped(-1))
        with pytest.raises(torchkem.SignatureError):
            load(out, **options)
