// Write a ZIP archive. Its files are stored as they are, since photos do not compress.

const UTF8_NAMES = 0x800;
const FIRST_DATE = 0x21; // This is 1 January 1980.
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
});

function crc32(bytes) {
  let crc = -1;
  for (let index = 0; index < bytes.length; index++)
    crc = (crc >>> 8) ^ CRC_TABLE[(crc ^ bytes[index]) & 255];
  return ~crc;
}

// The format's numbers are little-endian.
const short = (value) => [value & 255, (value >>> 8) & 255];
const long = (value) => [...short(value), ...short(value >>> 16)];

/** Returns an archive of these pairs of a name and a blob. */
export async function zip(files) {
  const parts = [];
  const directory = [];
  let offset = 0;
  for (const [path, blob] of files) {
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await blob.arrayBuffer()));
    const versionToDate = [20, UTF8_NAMES, 0, 0, FIRST_DATE].flatMap(short);
    const fields = [
      ...versionToDate,
      ...[crc, blob.size, blob.size].flatMap(long),
      ...short(name.length),
      ...short(0),
    ];
    const header = new Uint8Array([...long(0x04034b50), ...fields, ...name]);
    directory.push(
      ...long(0x02014b50),
      ...short(20),
      ...fields,
      ...Array(10).fill(0),
      ...long(offset),
      ...name,
    );
    parts.push(header, blob);
    offset += header.length + blob.size;
  }
  if (offset >= 2 ** 32 || files.length >= 2 ** 16)
    throw new Error("an archive can hold only 4 GB");
  const end = [
    ...long(0x06054b50),
    ...[0, 0, files.length, files.length].flatMap(short),
    ...[directory.length, offset].flatMap(long),
    ...short(0),
  ];
  return new Blob([...parts, new Uint8Array(directory), new Uint8Array(end)], {
    type: "application/zip",
  });
}
