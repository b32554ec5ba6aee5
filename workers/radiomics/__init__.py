"""Radiomics features with pyradiomics' names and values."""
