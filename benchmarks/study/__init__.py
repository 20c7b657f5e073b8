"""How far back a plain RNN, a GRU and an LSTM can remember, in floats and in integers."""
