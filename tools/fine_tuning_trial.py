"""Fine-tunes a real chat model with Warpsmith and with `transformers`, on the same batches, and compares them.

    python tools/fine_tuning_trial.py HuggingFaceTB/SmolLM2-135M-Instruct tinyshakespeare.txt

The text's paragraphs become documents, and turns of conversations. It prints a JSON line for each comparison: `eval` on
both, and full and LoRA runs, each made twice. They all share the GPU, so it measures no speed.
With another `--dtype`, it also compares each run with ours in bfloat16.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow
import pyarrow.parquet

TURNS, HELD_OUT = 4, 60
RATES = {0: 1e-4, 16: 1e-3}  # by LoRA's rank


def write_data(text, folder):
    paragraphs = [each for each in text.read_text().split("\n\n") if each.strip()]
    roles = itertools.cycle(["user", "assistant"])
    turns = [{"role": next(roles), "content": each} for each in paragraphs]
    chats = [{"messages": turns[at : at + TURNS]} for at in range(0, len(turns) - TURNS, TURNS)]
    documents = [{"text": "\n\n".join(turn["content"] for turn in chat["messages"])} for chat in chats[-HELD_OUT:]]
    files = {"chats": chats[:-HELD_OUT], "held-chats": chats[-HELD_OUT:], "held-text": documents}
    for name, records in files.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / f"{name}.parquet")


def warpsmith(*arguments):
    command = [sys.executable, "-m", "warpsmith", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout)


def loaded(model):
    import torch
    import transformers

    torch.manual_seed(0)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return loaded.to("cuda" if torch.cuda.is_available() else "cpu"), transformers.AutoTokenizer.from_pretrained(model)


def labelled(tokenizer, record):
    """A record's tokens, and which count, with none of Warpsmith's code."""
    if "text" in record:
        tokens = [*tokenizer(record["text"]).input_ids, tokenizer.eos_token_id]
        return tokens, tokens

    def rendered(messages, **options):
        return tokenizer.apply_chat_template(messages, tokenize=False, **options)

    messages = record["messages"]
    encoded = tokenizer(rendered(messages), add_special_tokens=False, return_offsets_mapping=True)
    spans = [
        (
            len(rendered(messages[:at], add_generation_prompt=True)),
            rendered(messages[: at + 1]).rindex(tokenizer.eos_token),
        )
        for at in range(1, len(messages), 2)
    ]
    counts = [any(first < stop and start <= last for first, last in spans) for start, stop in encoded.offset_mapping]
    return encoded.input_ids, [token if own else -100 for token, own in zip(encoded.input_ids, counts, strict=True)]


def their_evaluation(model, tokenizer, path):
    """In float32, a record at a time."""
    import torch

    total = count = 0
    for record in pyarrow.parquet.read_table(path).to_pylist():
        tokens, labels = (torch.tensor([each], device=model.device) for each in labelled(tokenizer, record))
        own = int((labels[:, 1:] >= 0).sum())
        with torch.no_grad():
            total, count = total + model(input_ids=tokens, labels=labels).loss.item() * own, count + own
    return {"loss": total / count, "tokens": count}


def their_evaluations(args, folder):
    pair = loaded(args.model)
    return {name: their_evaluation(*pair, folder / f"held-{name}.parquet") for name in ("text", "chats")}


def their_run(args, folder, rank):
    """With the rows that Warpsmith packs, and its defaults for all but the rate."""
    import peft
    import torch

    from warpsmith.models.trainable import Recipe
    from warpsmith.train.data.chat import ChatTemplate
    from warpsmith.train.data.examples import prepare_examples
    from warpsmith.train.data.files import DataFiles
    from warpsmith.train.pretrained import Pretrained
    from warpsmith.train.tasks.tuning import Batches

    source, files = Pretrained(args.model), DataFiles([folder / "chats.parquet"])
    ours = source.tokenizer_for(files)
    examples = prepare_examples(files, ours, args.sequence, ChatTemplate.load(source.folder, ours, None), store=None)
    batches = Batches(examples, Recipe(args.steps, args.batch, RATES[rank]), 0, 1)
    model, tokenizer = loaded(args.model)
    if rank:
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear"))
    learned = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [{"params": [w for w in learned if w.ndim == axes], "weight_decay": 0.01 * (axes - 1)} for axes in (1, 2)]
    optimizer, warmup = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True), args.steps // 20
    for step in range(args.steps):
        falling = 0.55 + 0.45 * math.cos(math.pi * (step - warmup) / (args.steps - warmup))
        for group in optimizer.param_groups:
            group["lr"] = RATES[rank] * ((step + 1) / warmup if step < warmup else falling)
        rows = batches.take(range(step, step + 1))
        tokens, targets, documents = (torch.from_numpy(each).long().to(model.device) for each in rows)
        positions = torch.arange(tokens.shape[1], device=model.device) - torch.searchsorted(documents, documents)
        with torch.autocast(model.device.type, torch.bfloat16):
            logits = model(input_ids=tokens, position_ids=positions, use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return their_evaluation(model, tokenizer, folder / "held-chats.parquet")


def our_run(args, folder, rank, dtype, out):
    sizes = ["--steps", args.steps, "--batch", args.batch, "--sequence", args.sequence, "--learning-rate", RATES[rank]]
    data = [folder / "chats.parquet", "--validation", folder / "held-chats.parquet"]
    options = ["--dtype", dtype, *["--lora", rank] * bool(rank)]
    return warpsmith("train", args.model, *data, "--out", folder / out, *sizes, *options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    for name, default in {"steps": 200, "batch": 2, "sequence": 1024, "processes": 9}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtype", default="bfloat16", help="of our runs; `transformers` always takes bfloat16")
    parser.add_argument("--no-peer", action="store_true", help="leave out `transformers`, which takes the longest")
    args = parser.parse_args()
    pool = ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as name, pool:
        write_data(args.text, folder := Path(name))
        evaluations = None if args.no_peer else pool.submit(their_evaluations, args, folder)
        theirs = {} if args.no_peer else {rank: pool.submit(their_run, args, folder, rank) for rank in RATES}
        dtypes = [args.dtype] * 2 + ["bfloat16"] * (args.dtype != "bfloat16")
        ours = {
            rank: [pool.submit(our_run, args, folder, rank, dtype, f"{rank}-{at}") for at, dtype in enumerate(dtypes)]
            for rank in RATES
        }
        for kind in ("text", "chats") if evaluations else ():
            own = warpsmith("eval", args.model, folder / f"held-{kind}.parquet")
            print(json.dumps({"eval": kind, "ours": own, "transformers": evaluations.result()[kind]}), flush=True)
        for rank in RATES:
            first, second, *wide = (each.result() for each in ours[rank])
            losses = {"ours": first["validation_loss"]}
            if wide:
                losses["ours in bfloat16"] = wide[0]["validation_loss"]
            if theirs:
                losses["transformers"] = theirs[rank].result()["loss"]
            one_hash = first["weights_sha256"] == second["weights_sha256"]
            print(json.dumps({"lora": rank, **losses, "one_hash": one_hash, "repeated": first["repeated_steps"]}))


if __name__ == "__main__":
    main()
