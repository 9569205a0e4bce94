const utf16 = (text: string) => Buffer.from(text, "utf16le");

export function utf32(text: string) {
  const bytes = Buffer.alloc(4 * [...text].length);
  [...text].forEach((letter, index) => bytes.writeUInt32LE(letter.codePointAt(0), 4 * index));
  return bytes;
}

/** Those that every kind of file may have. */
export const ENCODINGS = {
  "UTF-8": (text) => Buffer.from(text),
  "UTF-8 with a mark": (text) => Buffer.from(`\uFEFF${text}`),
  "UTF-16LE": utf16,
  "UTF-16LE with a mark": (text) => utf16(`\uFEFF${text}`),
  "UTF-16BE": (text) => utf16(text).swap16(),
  "UTF-16BE with a mark": (text) => utf16(`\uFEFF${text}`).swap16(),
};
