"""A transformers script that knows nothing of lowtide. It prints the loss of each step."""

import tempfile

import torch
import transformers

NAME = "distilbert/distilbert-base-uncased"

transformers.set_seed(0)
model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
data = [{"input_ids": torch.randint(30000, (384,)), "labels": n % 2} for n in range(48)]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=16,
        num_train_epochs=1,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train()
print("losses", [entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
