"""Training and adaptation of model bundles. `pipeline.train_model` is the entry point."""
