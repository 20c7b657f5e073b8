// The little of the Arduino core that the example uses. The serial port reads serial.bin.
#include <ctype.h>
#include <stdio.h>

static unsigned long millis() { return 0; }
inline bool isSpace(int c) { return isspace(c); }

struct Port {
  FILE *in;
  void begin(unsigned long) { in = fopen("serial.bin", "rb"); }
  explicit operator bool() { return in; }
  int read() { return fgetc(in); }
  int peek() { return ungetc(fgetc(in), in); }
  int available() { return peek() == EOF ? 0 : 2; }
  float parseFloat() {
    float value;
    return fscanf(in, "%f,", &value) == 1 ? value : 0;
  }
  void print(const char *text) { fputs(text, stdout); }
  void print(int value) { printf("%d", value); }
  void print(unsigned long value) { printf("%lu", value); }
  void print(double value, int digits) { printf("%.*f", digits, value); }
  template <class... Arguments> void println(Arguments... arguments) {
    (print(arguments...), println());
  }
  void println() { puts(""); }
};

// Adafruit's nRF52 core only declares Serial. It is defined in the TinyUSB library, which the IDE
// links if the sketch includes its header.
#ifdef USE_TINYUSB
extern
#endif
Port Serial;

void setup();
void loop();

int main() {
  setup();
  while (Serial.available()) loop();
}
