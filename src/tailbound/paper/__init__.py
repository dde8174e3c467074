"""The figures of Tabas, Zamzam and Zhang (2023), computed afresh. They need Matplotlib."""
