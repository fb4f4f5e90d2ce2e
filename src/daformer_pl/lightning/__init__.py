"""The LightningModule, the data module and their callbacks."""
