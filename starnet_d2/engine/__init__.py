"""Running a model: encoding photos, training, testing and predicting."""
