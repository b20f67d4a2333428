import { constants, createDeflate, deflateSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { decodeResult, encodeResult, ResizeParser } from '../src/command/messages.js';
import { ProtocolError } from '../src/ending.js';
import { DICTIONARY, DICTIONARY_ID } from '../src/spdy/dictionary.js';
import { controlFrame, dataHeader, FrameParser } from '../src/spdy/frames.js';
import { HeaderReader, HeaderWriter } from '../src/spdy/headers.js';
import { SpdySession } from '../src/spdy/session.js';
import { decodeMessage } from '../src/wire/channels.js';

const SEEDED = { seed: 20_261_225, numRuns: 300 };
const bytes = (maxLength) => fc.uint8Array({ maxLength }).map((each) => Buffer.from(each));
const cuts = fc.array(fc.nat());

function split(whole, at) {
  const offsets = [0, ...at.map((n) => n % (whole.length + 1)).sort((a, b) => a - b), whole.length];
  return offsets.slice(1).map((end, index) => whole.subarray(offsets[index], end));
}

/** All 2^(n-1) ways. */
function* everySplit(whole) {
  const offsets = Array.from({ length: whole.length - 1 }, (_, index) => index + 1);
  for (let mask = 0; mask < 2 ** offsets.length; mask++) {
    yield split(
      whole,
      offsets.filter((_, bit) => mask & (1 << bit)),
    );
  }
}

function orRefusal(parse) {
  try {
    return parse();
  } catch (error) {
    if (error instanceof ProtocolError) return 'refused';
    throw error;
  }
}

function blockOf(pairs) {
  const word = (value) => Buffer.of(value >> 24, value >> 16, value >> 8, value);
  const texts = pairs.flat().map((text) => Buffer.from(text));
  return Buffer.concat([word(pairs.length), ...texts.flatMap((text) => [word(text.length), text])]);
}

/** One zlib stream with a flush after each block, as Go writes it. */
async function compress(blocks) {
  const deflate = createDeflate({ dictionary: DICTIONARY, level: 9 });
  const compressed = [];
  for (const block of blocks) {
    deflate.write(block);
    await new Promise((resolve) => deflate.flush(constants.Z_SYNC_FLUSH, resolve));
    compressed.push(deflate.read());
  }
  deflate.close();
  return compressed;
}

describe('SPDY frames', () => {
  const frame = fc.oneof(
    fc.record({ id: fc.integer({ min: 1, max: 9 }), fin: fc.boolean(), payload: bytes(40) }),
    fc.record({ type: fc.integer({ min: 1, max: 9 }), payload: bytes(40) }),
  );
  const encode = ({ id, fin, type, payload }) =>
    id
      ? Buffer.concat([dataHeader(id, Number(fin), payload.length), payload])
      : controlFrame(type, [], payload);
  const eventsOf = ({ id, fin, type, payload }) =>
    id
      ? [...[...payload].map((byte) => `${id}:${byte}`), ...(fin ? [`${id}:fin`] : [])]
      : [`${type}=${payload.toString('hex')}`];

  function parse(chunks) {
    const events = [];
    const parser = new FrameParser({
      control: (type, _flags, payload) => events.push(...eventsOf({ type, payload })),
      data: (id, payload, fin) => events.push(...eventsOf({ id, fin, payload })),
    });
    for (const chunk of chunks) {
      // The caller reuses its buffer.
      const lent = Buffer.from(chunk);
      parser.push(lent);
      lent.fill(0xee);
    }
    return events;
  }

  test('come out as they went in, however they are split', () => {
    const property = fc.property(fc.array(frame), cuts, (frames, at) => {
      expect(parse(split(Buffer.concat(frames.map(encode)), at))).toEqual(frames.flatMap(eventsOf));
    });
    fc.assert(property, SEEDED);
  });

  test('every split of a control frame and a data frame gives the same', () => {
    const frames = [
      { type: 6, payload: Buffer.of(7) },
      { id: 1, fin: true, payload: Buffer.of() },
    ];
    const results = new Set();
    for (const chunks of everySplit(Buffer.concat(frames.map(encode))))
      results.add(parse(chunks).join());
    expect([...results]).toEqual(['6=07,1:fin']);
  });

  test('a damaged session is served or refused, the same way however it is split', () => {
    const writer = new HeaderWriter();
    const open = (id) =>
      controlFrame(1, [id, 0], Buffer.alloc(2), writer.write({ streamtype: 'data' }));
    const data = encode({ id: 3, fin: true, payload: Buffer.from('hello') });
    const good = Buffer.concat([
      open(1),
      open(3),
      data,
      controlFrame(6, [1]),
      controlFrame(3, [1, 5]),
    ]);
    const serve = (chunks) => {
      const seen = [];
      const wire = { send: (sent) => seen.push(sent.toString('hex')), end: () => undefined };
      new SpdySession(
        wire,
        (_headers, accept) => (accept().onData = (piece) => seen.push(...piece)),
      );
      return [orRefusal(() => chunks.forEach((chunk) => wire.onData(chunk))), seen];
    };
    const damage = fc.array(fc.tuple(fc.nat(good.length - 1), fc.nat(255)), { maxLength: 3 });
    const outcomes = new Set();
    const property = fc.property(damage, cuts, (changes, at) => {
      const input = Buffer.from(good);
      for (const [offset, value] of changes) input[offset] = value;
      const whole = serve([input]);
      outcomes.add(whole[0]);
      expect(serve(split(input, at))).toEqual(whole);
    });
    fc.assert(property, { ...SEEDED, numRuns: 2_000 });
    expect(outcomes).toEqual(new Set([undefined, 'refused']));
  });

  test('an oversized control frame is refused at its header', () => {
    expect(() => parse([Buffer.of(0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff)])).toThrow('limit is 16384');
  });
});

describe('SPDY headers', () => {
  const pairs = fc.uniqueArray(
    fc.tuple(fc.stringMatching(/^[a-z]{1,12}$/), fc.string({ maxLength: 900, size: 'max' })),
    {
      selector: ([name]) => name,
      maxLength: 8,
    },
  );

  test("the dictionary is the protocol's", () => {
    expect(DICTIONARY).toHaveLength(1423);
    expect(deflateSync('', { dictionary: DICTIONARY }).readUInt32BE(2)).toBe(DICTIONARY_ID);
  });

  test('blocks that refer back to earlier ones are read, past the size of the window', async () => {
    const property = fc.asyncProperty(
      fc.array(pairs, { minLength: 1, maxLength: 5 }),
      async (some) => {
        const all = Array(12).fill(some).flat();
        const reader = new HeaderReader();
        expect((await compress(all.map(blockOf))).map((block) => [...reader.read(block)])).toEqual(
          all,
        );
      },
    );
    await fc.assert(property, { ...SEEDED, numRuns: 20 });
  });

  test('random bytes are read or refused', () => {
    const property = fc.property(bytes(200), (noise) => {
      const result = orRefusal(() =>
        new HeaderReader().read(Buffer.concat([Buffer.of(0x78, 1), noise])),
      );
      expect(result === 'refused' || result instanceof Map).toBe(true);
    });
    fc.assert(property, SEEDED);
  });

  test.each([
    ['inflates past the limit', blockOf([['a', 'x'.repeat(8_000_000)]])],
    ['lower-case and unique', blockOf([['A', '']])],
    [
      'lower-case and unique',
      blockOf([
        ['a', ''],
        ['a', ''],
      ]),
    ],
    ['cut short', Buffer.of(0xff, 0xff, 0xff, 0xff)],
  ])('a block is refused: %s', async (message, block) => {
    const [compressed] = await compress([block]);
    expect(() => new HeaderReader().read(compressed)).toThrow(message);
  });
});

describe('channels', () => {
  test('a message gives its channel and bytes, in binary and in base64', () => {
    const property = fc.property(fc.nat(9), bytes(100), (channel, payload) => {
      const binary = Buffer.concat([Buffer.of(channel), payload]);
      expect(decodeMessage(binary, false)).toEqual({ channel, payload });
      expect(decodeMessage(Buffer.from(channel + payload.toString('base64')), true)).toEqual({
        channel,
        payload,
      });
    });
    fc.assert(property, SEEDED);
  });

  test('text that is not base64 is refused, never skipped over', () => {
    const property = fc.property(fc.stringMatching(/^[AQg=!* ]{0,8}$/), (text) => {
      const result = orRefusal(() => decodeMessage(Buffer.from(`0${text}`), true));
      if (result !== 'refused') expect(result.payload.toString('base64')).toHaveLength(text.length);
    });
    fc.assert(property, SEEDED);
  });

  const sizesIn = (chunks) => {
    const parser = new ResizeParser();
    return chunks.flatMap((chunk) => parser.push(chunk));
  };

  test('terminal sizes are read however they are split, with keys in any case', () => {
    const size = fc.record(
      { width: fc.nat(65_535), height: fc.nat(65_535) },
      { noNullPrototype: true },
    );
    const property = fc.property(fc.array(size), cuts, (sizes, at) => {
      const texts = sizes.map(({ width, height }, index) =>
        index % 2 ? JSON.stringify({ width, height }) : `{"Width":${width},"HEIGHT":${height}}\n`,
      );
      expect(sizesIn(split(Buffer.from(texts.join('')), at))).toEqual(sizes);
    });
    fc.assert(property, SEEDED);
    const results = [...everySplit(Buffer.from('{"Width":8}{}'))].map((chunks) =>
      JSON.stringify(sizesIn(chunks)),
    );
    expect([...new Set(results)]).toEqual(['[{"width":8,"height":0},{"width":0,"height":0}]']);
  });

  test.each(['{"Width":-1}', '{"Width":"80"}', 'nonsense}', ' '.repeat(1025)])(
    'a bad resize is refused: %#',
    (text) => {
      expect(() => sizesIn([Buffer.from(text)])).toThrow(ProtocolError);
    },
  );

  test('a result survives its Status, and no part of a Status is a result', () => {
    const result = fc.oneof(
      fc.record({ exitCode: fc.nat(255) }),
      fc.record({ failure: fc.string({ minLength: 1 }) }),
    );
    const property = fc.property(result, fc.nat(), (given, at) => {
      const text = encodeResult(given, true).toString();
      expect(decodeResult(text)).toEqual(given);
      expect(decodeResult(text.slice(0, at % text.length))).toBeUndefined();
    });
    fc.assert(property, SEEDED);
  });
});
