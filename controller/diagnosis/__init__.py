"""Diagnosis: where a model's tool-use faults recur, guidance is drafted, trialled and filed at the gate."""

from controller.diagnosis.diagnoses import Diagnoses, Diagnosis, Symptoms
from controller.diagnosis.drafter import Drafter

__all__ = ["Diagnoses", "Diagnosis", "Drafter", "Symptoms"]
