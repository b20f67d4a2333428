import { Lexer } from 'yaml';

type Step = (this: Inside) => Generator<string, unknown>;

/** Private to the library, which has no option for this. Its version is pinned. */
interface Inside extends Record<'parseQuotedScalar' | 'parseFlowCollection', Step> {
  indentNext: number;
}

/** Like Kubernetes' reader, and unlike YAML, it asks for no indentation inside quotes or brackets. */
export function looseLexer(): Lexer {
  const lexer = new Lexer();
  const inside = lexer as unknown as Inside;
  for (const name of ['parseQuotedScalar', 'parseFlowCollection'] as const) {
    const step = inside[name];
    inside[name] = function* (): Generator<string, unknown> {
      const { indentNext } = this;
      this.indentNext = 0;
      const next = yield* step.call(this);
      this.indentNext = indentNext;
      return next;
    };
  }
  return lexer;
}
