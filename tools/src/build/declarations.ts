import { isBuiltin } from 'node:module';
import { dirname, join, relative, resolve } from 'node:path';
import ts from 'typescript';

/** For projects whose own `lib` and `types` settings lack what the declarations use. */
const REFERENCES = '/// <reference types="node" />\n/// <reference lib="esnext.disposable" />\n';

/**
 * Writes the declarations that a library's entry points reach, and no others, so that users do not
 * compile its insides. Throws if they name a package that would not be installed with it.
 */
export function writeDeclarations(folder: string, entries: string[], installed: string[]): void {
  const declarationsOf = emitter(folder, entries);
  const kept = new Map<string, Set<ts.Statement>>();

  const keep = (source: string, name?: string): void => {
    const statements = kept.get(source) ?? new Set();
    kept.set(source, statements);
    for (const statement of declarationsOf(source).statements) {
      const isWanted = name === undefined || namesDeclaredBy(statement).includes(name);
      if (!isWanted || statements.has(statement)) continue;
      statements.add(statement);
      const from = moduleOf(statement);
      if (from === undefined) {
        for (const used of identifiersIn(statement)) keep(source, used);
      } else if (from.startsWith('.')) {
        const target = resolve(dirname(source), from.replace(/\.js$/, '.ts'));
        const names = identifiersIn(statement);
        for (const each of names.length > 0 ? names : [undefined]) keep(target, each);
      } else if (!isBuiltin(from) && !installed.some((each) => `${from}/`.startsWith(`${each}/`))) {
        throw new Error(`the public types in ${source} use ${from}, which users will not have`);
      }
    }
  };
  for (const entry of entries) keep(entry);

  for (const [source, statements] of kept) {
    const file = declarationsOf(source);
    const text = file.statements
      .filter((statement) => statements.has(statement))
      .map((statement) => statement.getFullText(file));
    const target = join(folder, 'dist', relative(join(folder, 'src'), source));
    const head = entries.includes(source) ? REFERENCES : '';
    ts.sys.writeFile(target.replace(/\.ts$/, '.d.ts'), `${head}${text.join('')}\nexport {};\n`);
  }
}

/** Returns what gives a source file's declarations, each file's once. */
function emitter(folder: string, entries: string[]): (source: string) => ts.SourceFile {
  const { config } = ts.readConfigFile(join(folder, 'tsconfig.json'), (path) =>
    ts.sys.readFile(path),
  ) as { config: unknown };
  const program = ts.createProgram(entries, {
    ...ts.parseJsonConfigFileContent(config, ts.sys, folder).options,
    noEmit: false,
    declaration: true,
    emitDeclarationOnly: true,
    stripInternal: true,
  });
  const emit = (source: string): ts.SourceFile => {
    let text = '';
    const { diagnostics } = program.emit(program.getSourceFile(source), (_, data) => (text = data));
    for (const { messageText } of diagnostics) {
      throw new Error(`${source}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`);
    }
    return ts.createSourceFile('emitted.d.ts', text, ts.ScriptTarget.Latest);
  };
  const emitted = new Map<string, ts.SourceFile>();
  return (source) => {
    const file = emitted.get(source) ?? emit(source);
    emitted.set(source, file);
    return file;
  };
}

function moduleOf(statement: ts.Statement): string | undefined {
  if (!ts.isImportDeclaration(statement) && !ts.isExportDeclaration(statement)) return undefined;
  return (statement.moduleSpecifier as ts.StringLiteral | undefined)?.text;
}

function namesDeclaredBy(statement: ts.Statement): string[] {
  if (ts.isImportDeclaration(statement) || ts.isExportDeclaration(statement)) {
    return identifiersIn(statement);
  }
  const declarations = ts.isVariableStatement(statement)
    ? statement.declarationList.declarations
    : [statement as ts.DeclarationStatement];
  return declarations.flatMap(({ name }) => (name ? identifiersIn(name) : []));
}

function identifiersIn(node: ts.Node): string[] {
  if (ts.isIdentifier(node)) return [node.text];
  const names: string[] = [];
  node.forEachChild((child) => void names.push(...identifiersIn(child)));
  return names;
}
