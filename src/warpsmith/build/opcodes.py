"""A typed method for each entry of the instruction table. Written by tools/generate_opcodes.py."""

# ruff: noqa: E501
# fmt: off
from typing import Literal

from warpsmith.build.exact import Emitter, Operand
from warpsmith.build.values import Bool
from warpsmith.isa.control import Ctl
from warpsmith.isa.operands import Reg
from warpsmith.isa.table import OPS_BY_NAME


class Asm(Emitter):
    """Operands go in text order. Those with defaults, and the modifiers, go by keyword."""

    def MOV(
        self, d: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = b"""
        self._emit(OPS_BY_NAME["MOV"], {"d": d, "b": b}, {}, guard, ctl)

    def IADD3(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry: Operand | None = None, carry2: Operand | None = None, carry_in: Operand | None = None, carry_in2: Operand | None = None, x: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a + b + c, with two carries out and, for .X, two in"""
        self._emit(OPS_BY_NAME["IADD3"], {"d": d, "carry": carry, "carry2": carry2, "a": a, "b": b, "c": c, "carry_in": carry_in, "carry_in2": carry_in2}, {"x": x}, guard, ctl)

    def VIADD(
        self, d: Operand, a: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a + b, on the multiplier's pipe"""
        self._emit(OPS_BY_NAME["VIADD"], {"d": d, "a": a, "b": b}, {}, guard, ctl)

    def IMAD(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry_in: Operand | None = None, unsigned: bool = False, x: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b + c, the low 32 bits"""
        self._emit(OPS_BY_NAME["IMAD"], {"d": d, "a": a, "b": b, "c": c, "carry_in": carry_in}, {"unsigned": unsigned, "x": x}, guard, ctl)

    def IMAD_WIDE(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry: Operand | None = None, unsigned: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b + c, where c and d have 64 bits"""
        self._emit(OPS_BY_NAME["IMAD.WIDE"], {"d": d, "carry": carry, "a": a, "b": b, "c": c}, {"unsigned": unsigned}, guard, ctl)

    def IMAD_HI(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry: Operand | None = None, unsigned: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the high 32 bits of a * b + c, where c has 64 bits"""
        self._emit(OPS_BY_NAME["IMAD.HI"], {"d": d, "carry": carry, "a": a, "b": b, "c": c}, {"unsigned": unsigned}, guard, ctl)

    def LEA(
        self, d: Operand, a: Operand, b: Operand, shift: Operand, *,
        carry: Operand | None = None, c: Operand | None = None, carry_in: Operand | None = None, hi: bool = False, x: bool = False, sx32: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = (a << shift) + b; .HI takes the high word of c:a << shift"""
        self._emit(OPS_BY_NAME["LEA"], {"d": d, "carry": carry, "a": a, "b": b, "c": c, "shift": shift, "carry_in": carry_in}, {"hi": hi, "x": x, "sx32": sx32}, guard, ctl)

    def LOP3(
        self, d: Operand, a: Operand, b: Operand, c: Operand, table: Operand, *,
        p: Operand | None = None, q: Operand | None = None, pand: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = any bitwise function of a, b and c, given by its truth table; p = (d != 0) or q"""
        self._emit(OPS_BY_NAME["LOP3"], {"p": p, "d": d, "a": a, "b": b, "c": c, "table": table, "q": q}, {"pand": pand}, guard, ctl)

    def PLOP3(
        self, p: Operand, a: Operand, b: Operand, c: Operand, table: Operand, *,
        p2: Operand | None = None, table2: Operand | None = None, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """p and p2 = functions of predicates a, b and c, given by their truth tables"""
        self._emit(OPS_BY_NAME["PLOP3"], {"p": p, "p2": p2, "a": a, "b": b, "c": c, "table": table, "table2": table2}, {}, guard, ctl)

    def SHF(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        direction: Literal["L", "R"], wrap: bool = False, type: Literal["S64", "U64", "S32", "U32"], hi: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the low or .HI word of c:a shifted by b, which is clamped to the width or, with .W, wraps"""
        self._emit(OPS_BY_NAME["SHF"], {"d": d, "a": a, "b": b, "c": c}, {"direction": direction, "wrap": wrap, "type": type, "hi": hi}, guard, ctl)

    def PRMT(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = four bytes of c:a, picked by the nibbles of b"""
        self._emit(OPS_BY_NAME["PRMT"], {"d": d, "a": a, "b": b, "c": c}, {}, guard, ctl)

    def SEL(
        self, d: Operand, a: Operand, b: Operand, p: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a if p else b"""
        self._emit(OPS_BY_NAME["SEL"], {"d": d, "a": a, "b": b, "p": p}, {}, guard, ctl)

    def IMNMX(
        self, d: Operand, a: Operand, b: Operand, minimum: Operand, *,
        unsigned: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the lesser of a and b if the predicate holds, else the greater"""
        self._emit(OPS_BY_NAME["IMNMX"], {"d": d, "a": a, "b": b, "minimum": minimum}, {"unsigned": unsigned}, guard, ctl)

    def VIMNMX(
        self, d: Operand, a: Operand, b: Operand, minimum: Operand, *,
        unsigned: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """Hopper's IMNMX"""
        self._emit(OPS_BY_NAME["VIMNMX"], {"d": d, "a": a, "b": b, "minimum": minimum}, {"unsigned": unsigned}, guard, ctl)

    def IABS(
        self, d: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = |b|"""
        self._emit(OPS_BY_NAME["IABS"], {"d": d, "b": b}, {}, guard, ctl)

    def ISETP(
        self, p: Operand, a: Operand, b: Operand, *,
        not_p: Operand | None = None, q: Operand | None = None, low: Operand | None = None, cmp: Literal["F", "LT", "EQ", "LE", "GT", "NE", "GE", "T"], unsigned: bool = False, combine: Literal["AND", "OR", "XOR"] = "AND", ex: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """p = (a cmp b) combined with q; .EX compares high words, given the result for the low ones"""
        self._emit(OPS_BY_NAME["ISETP"], {"p": p, "not_p": not_p, "a": a, "b": b, "q": q, "low": low}, {"cmp": cmp, "unsigned": unsigned, "combine": combine, "ex": ex}, guard, ctl)

    def POPC(
        self, d: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the number of set bits in b"""
        self._emit(OPS_BY_NAME["POPC"], {"d": d, "b": b}, {}, guard, ctl)

    def FLO(
        self, d: Operand, b: Operand, *,
        unsigned: bool = False, sh: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the position of b's leading one, or -1; .SH counts from the top"""
        self._emit(OPS_BY_NAME["FLO"], {"d": d, "b": b}, {"unsigned": unsigned, "sh": sh}, guard, ctl)

    def BREV(
        self, d: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = b with its bits in reverse order"""
        self._emit(OPS_BY_NAME["BREV"], {"d": d, "b": b}, {}, guard, ctl)

    def FADD(
        self, d: Operand, a: Operand, b: Operand, *,
        ftz: bool = False, rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", sat: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a + b"""
        self._emit(OPS_BY_NAME["FADD"], {"d": d, "a": a, "b": b}, {"ftz": ftz, "rnd": rnd, "sat": sat}, guard, ctl)

    def FMUL(
        self, d: Operand, a: Operand, b: Operand, *,
        ftz: bool = False, rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", sat: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b"""
        self._emit(OPS_BY_NAME["FMUL"], {"d": d, "a": a, "b": b}, {"ftz": ftz, "rnd": rnd, "sat": sat}, guard, ctl)

    def FFMA(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        ftz: bool = False, rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", sat: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b + c, rounded once"""
        self._emit(OPS_BY_NAME["FFMA"], {"d": d, "a": a, "b": b, "c": c}, {"ftz": ftz, "rnd": rnd, "sat": sat}, guard, ctl)

    def FMNMX(
        self, d: Operand, a: Operand, b: Operand, minimum: Operand, *,
        ftz: bool = False, nan: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the lesser of a and b if the predicate holds, else the greater"""
        self._emit(OPS_BY_NAME["FMNMX"], {"d": d, "a": a, "b": b, "minimum": minimum}, {"ftz": ftz, "nan": nan}, guard, ctl)

    def FSEL(
        self, d: Operand, a: Operand, b: Operand, p: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a if p else b"""
        self._emit(OPS_BY_NAME["FSEL"], {"d": d, "a": a, "b": b, "p": p}, {}, guard, ctl)

    def FSETP(
        self, p: Operand, a: Operand, b: Operand, *,
        not_p: Operand | None = None, q: Operand | None = None, cmp: Literal["F", "LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU", "T"], ftz: bool = False, combine: Literal["AND", "OR", "XOR"] = "AND", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """p = (a cmp b) combined with q; a comparison ending in U also holds for NaN"""
        self._emit(OPS_BY_NAME["FSETP"], {"p": p, "not_p": not_p, "a": a, "b": b, "q": q}, {"cmp": cmp, "ftz": ftz, "combine": combine}, guard, ctl)

    def MUFU(
        self, d: Operand, b: Operand, *,
        function: Literal["COS", "SIN", "EX2", "LG2", "RCP", "RSQ", "SQRT", "TANH"], guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = an approximate function of b; SIN and COS take turns"""
        self._emit(OPS_BY_NAME["MUFU"], {"d": d, "b": b}, {"function": function}, guard, ctl)

    def DADD(
        self, d: Operand, a: Operand, b: Operand, *,
        rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a + b in float64; negate b to subtract"""
        self._emit(OPS_BY_NAME["DADD"], {"d": d, "a": a, "b": b}, {"rnd": rnd}, guard, ctl)

    def DMUL(
        self, d: Operand, a: Operand, b: Operand, *,
        rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b in float64"""
        self._emit(OPS_BY_NAME["DMUL"], {"d": d, "a": a, "b": b}, {"rnd": rnd}, guard, ctl)

    def DFMA(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b + c in float64, rounded once"""
        self._emit(OPS_BY_NAME["DFMA"], {"d": d, "a": a, "b": b, "c": c}, {"rnd": rnd}, guard, ctl)

    def DSETP(
        self, p: Operand, a: Operand, b: Operand, *,
        not_p: Operand | None = None, q: Operand | None = None, cmp: Literal["LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU"], combine: Literal["AND", "OR", "XOR"] = "AND", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """FSETP in float64"""
        self._emit(OPS_BY_NAME["DSETP"], {"p": p, "not_p": not_p, "a": a, "b": b, "q": q}, {"cmp": cmp, "combine": combine}, guard, ctl)

    def HADD2(
        self, d: Operand, a: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a + b on float16 pairs"""
        self._emit(OPS_BY_NAME["HADD2"], {"d": d, "a": a, "b": b}, {}, guard, ctl)

    def HADD2_F32(
        self, d: Operand, b: Operand, *,
        a: Operand | None = None, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = one float16 of b, widened to float32; a is always -RZ"""
        self._emit(OPS_BY_NAME["HADD2.F32"], {"d": d, "a": a, "b": b}, {}, guard, ctl)

    def HMUL2(
        self, d: Operand, a: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b on float16 pairs"""
        self._emit(OPS_BY_NAME["HMUL2"], {"d": d, "a": a, "b": b}, {}, guard, ctl)

    def HFMA2(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        bf16: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a * b + c on pairs, rounded once"""
        self._emit(OPS_BY_NAME["HFMA2"], {"d": d, "a": a, "b": b, "c": c}, {"bf16": bf16}, guard, ctl)

    def HFMA2_MMA(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        bf16: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """HFMA2 on the tensor pipe; ptxas loads constants with it"""
        self._emit(OPS_BY_NAME["HFMA2.MMA"], {"d": d, "a": a, "b": b, "c": c}, {"bf16": bf16}, guard, ctl)

    def HMNMX2(
        self, d: Operand, a: Operand, b: Operand, minimum: Operand, *,
        bf16: bool = False, nan: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """FMNMX on pairs"""
        self._emit(OPS_BY_NAME["HMNMX2"], {"d": d, "a": a, "b": b, "minimum": minimum}, {"bf16": bf16, "nan": nan}, guard, ctl)

    def I2F(
        self, d: Operand, b: Operand, *,
        source: Literal["U32", "S32"] = "S32", rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the float32 for integer b"""
        self._emit(OPS_BY_NAME["I2F"], {"d": d, "b": b}, {"source": source, "rnd": rnd}, guard, ctl)

    def I2F_F64(
        self, d: Operand, b: Operand, *,
        source: Literal["U32", "S32"] = "S32", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = the float64 for integer b"""
        self._emit(OPS_BY_NAME["I2F.F64"], {"d": d, "b": b}, {"source": source}, guard, ctl)

    def I2FP(
        self, d: Operand, b: Operand, *,
        source: Literal["U32", "S32"] = "S32", rnd: Literal["RN", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """I2F with a fixed latency"""
        self._emit(OPS_BY_NAME["I2FP"], {"d": d, "b": b}, {"source": source, "rnd": rnd}, guard, ctl)

    def F2I(
        self, d: Operand, b: Operand, *,
        ftz: bool = False, to: Literal["U32", "S32"] = "S32", rnd: Literal["ROUND", "FLOOR", "CEIL", "TRUNC"] = "ROUND", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = float32 b as an integer, clamped to its range; NaN gives 0"""
        self._emit(OPS_BY_NAME["F2I"], {"d": d, "b": b}, {"ftz": ftz, "to": to, "rnd": rnd}, guard, ctl)

    def FRND(
        self, d: Operand, b: Operand, *,
        ftz: bool = False, rnd: Literal["ROUND", "FLOOR", "CEIL", "TRUNC"] = "ROUND", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = b rounded to a whole number"""
        self._emit(OPS_BY_NAME["FRND"], {"d": d, "b": b}, {"ftz": ftz, "rnd": rnd}, guard, ctl)

    def F2F(
        self, d: Operand, b: Operand, *,
        types: Literal["F32.F64", "F64.F32"], rnd: Literal["RN", "RM", "RP", "RZ"] = "RN", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = b, from float32 to float64 or back"""
        self._emit(OPS_BY_NAME["F2F"], {"d": d, "b": b}, {"types": types, "rnd": rnd}, guard, ctl)

    def F2FP(
        self, d: Operand, a: Operand, b: Operand, *,
        to: Literal["F16", "BF16"] = "F16", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a and b rounded to 16-bit floats, a in the high half"""
        self._emit(OPS_BY_NAME["F2FP"], {"d": d, "a": a, "b": b}, {"to": to}, guard, ctl)

    def LDG(
        self, d: Operand, address: Operand, *,
        evict: Literal["EF", "EN", "EL", "LU", "EU", "NA"] = "EN", prefetch: Literal["NONE", "LTC64B", "LTC128B", "LTC256B"] = "NONE", size: Literal["U8", "S8", "U16", "S16", 32, 64, 128] = 32, order: Literal["WEAK", "CONSTANT", "STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "WEAK", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = global memory"""
        self._emit(OPS_BY_NAME["LDG"], {"d": d, "address": address}, {"evict": evict, "prefetch": prefetch, "size": size, "order": order}, guard, ctl)

    def STG(
        self, address: Operand, data: Operand, *,
        evict: Literal["EF", "EN", "EL", "LU", "EU", "NA"] = "EN", size: Literal["U8", "S8", "U16", "S16", 32, 64, 128] = 32, order: Literal["WEAK", "STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "WEAK", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """global memory = data"""
        self._emit(OPS_BY_NAME["STG"], {"address": address, "data": data}, {"evict": evict, "size": size, "order": order}, guard, ctl)

    def LDS(
        self, d: Operand, address: Operand, *,
        size: Literal["U8", "S8", "U16", "S16", 32, 64, 128] = 32, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = shared memory"""
        self._emit(OPS_BY_NAME["LDS"], {"d": d, "address": address}, {"size": size}, guard, ctl)

    def STS(
        self, address: Operand, data: Operand, *,
        size: Literal["U8", "S8", "U16", "S16", 32, 64, 128] = 32, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """shared memory = data"""
        self._emit(OPS_BY_NAME["STS"], {"address": address, "data": data}, {"size": size}, guard, ctl)

    def LDSM(
        self, d: Operand, address: Operand, *,
        layout: Literal["M88", "MT88"] = "M88", count: Literal[1, 2, 4] = 1, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = 8 x 8 matrices of halves from shared memory, laid out for HMMA; MT88 transposes them"""
        self._emit(OPS_BY_NAME["LDSM"], {"d": d, "address": address}, {"layout": layout, "count": count}, guard, ctl)

    def LDC(
        self, d: Operand, source: Operand, *,
        size: Literal["U8", "S8", "U16", "S16", 32, 64] = 32, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a constant, which a register may index"""
        self._emit(OPS_BY_NAME["LDC"], {"d": d, "source": source}, {"size": size}, guard, ctl)

    def ULDC(
        self, d: Operand, source: Operand, *,
        size: Literal["U8", "S8", "U16", "S16", 32, 64] = 32, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """uniform d = a constant"""
        self._emit(OPS_BY_NAME["ULDC"], {"d": d, "source": source}, {"size": size}, guard, ctl)

    def RED(
        self, address: Operand, data: Operand, *,
        operation: Literal["ADD", "MIN", "MAX", "AND", "OR", "XOR"] = "ADD", type: Literal["U32", "S32", "F32.FTZ.RN"] = "U32", order: Literal["STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "STRONG.GPU", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """global memory = global memory combined with data, atomically"""
        self._emit(OPS_BY_NAME["RED"], {"address": address, "data": data}, {"operation": operation, "type": type, "order": order}, guard, ctl)

    def REDG(
        self, address: Operand, data: Operand, *,
        operation: Literal["ADD", "MIN", "MAX", "AND", "OR", "XOR"] = "ADD", type: Literal["U32", "S32"] = "U32", order: Literal["STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "STRONG.GPU", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """Hopper's RED for integers"""
        self._emit(OPS_BY_NAME["REDG"], {"address": address, "data": data}, {"operation": operation, "type": type, "order": order}, guard, ctl)

    def REDG_E_ADD_F32(
        self, address: Operand, data: Operand, *,
        order: Literal["STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "STRONG.GPU", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """Hopper's RED for a float32 sum"""
        self._emit(OPS_BY_NAME["REDG.E.ADD.F32"], {"address": address, "data": data}, {"order": order}, guard, ctl)

    def ATOMG(
        self, d: Operand, address: Operand, data: Operand, *,
        p: Operand | None = None, operation: Literal["ADD", "MIN", "MAX", "AND", "OR", "XOR", "EXCH"] = "ADD", type: Literal["U32", "S32"] = "U32", order: Literal["STRONG.SM", "STRONG.GPU", "STRONG.SYS"] = "STRONG.GPU", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """RED that returns the old value in d"""
        self._emit(OPS_BY_NAME["ATOMG"], {"p": p, "d": d, "address": address, "data": data}, {"operation": operation, "type": type, "order": order}, guard, ctl)

    def LDGSTS(
        self, to: Operand, address: Operand, *,
        valid: Operand | None = None, bypass: bool = False, prefetch: Literal["NONE", "LTC64B", "LTC128B"] = "NONE", size: Literal[32, 64, 128] = 32, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """starts a copy from global to shared memory, of zeros where the predicate is false"""
        self._emit(OPS_BY_NAME["LDGSTS"], {"to": to, "address": address, "valid": valid}, {"bypass": bypass, "prefetch": prefetch, "size": size}, guard, ctl)

    def LDGDEPBAR(
        self, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """closes a group of LDGSTS copies, and counts it on its write scoreboard"""
        self._emit(OPS_BY_NAME["LDGDEPBAR"], {}, {}, guard, ctl)

    def DEPBAR(
        self, scoreboard: Operand, pending: Operand, *,
        drained: Operand | None = None, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """waits until a scoreboard has at most `pending` left, and others have none"""
        self._emit(OPS_BY_NAME["DEPBAR"], {"scoreboard": scoreboard, "pending": pending, "drained": drained}, {}, guard, ctl)

    def MEMBAR(
        self, *,
        order: Literal["SC", "ALL"], scope: Literal["CTA", "SM", "GPU", "SYS"], guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """orders this thread's accesses, as seen within a scope"""
        self._emit(OPS_BY_NAME["MEMBAR"], {}, {"order": order, "scope": scope}, guard, ctl)

    def S2R(
        self, d: Operand, source: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a special register"""
        self._emit(OPS_BY_NAME["S2R"], {"d": d, "source": source}, {}, guard, ctl)

    def S2UR(
        self, d: Operand, source: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """uniform d = a special register"""
        self._emit(OPS_BY_NAME["S2UR"], {"d": d, "source": source}, {}, guard, ctl)

    def CS2R(
        self, d: Operand, source: Operand, *,
        narrow: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a clock, or 64 bits of zero"""
        self._emit(OPS_BY_NAME["CS2R"], {"d": d, "source": source}, {"narrow": narrow}, guard, ctl)

    def R2UR(
        self, d: Operand, a: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """uniform d = a, which must be the same in every lane"""
        self._emit(OPS_BY_NAME["R2UR"], {"d": d, "a": a}, {}, guard, ctl)

    def SHFL(
        self, d: Operand, a: Operand, lane: Operand, bounds: Operand, *,
        p: Operand | None = None, mode: Literal["IDX", "UP", "DOWN", "BFLY"], guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = another lane's a; p says whether that lane was within bounds"""
        self._emit(OPS_BY_NAME["SHFL"], {"p": p, "d": d, "a": a, "lane": lane, "bounds": bounds}, {"mode": mode}, guard, ctl)

    def VOTE(
        self, d: Operand, q: Operand, *,
        p: Operand | None = None, mode: Literal["ALL", "ANY", "EQ"], guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a bit for each running lane's q; p = whether all, any or none but all of them hold"""
        self._emit(OPS_BY_NAME["VOTE"], {"d": d, "p": p, "q": q}, {"mode": mode}, guard, ctl)

    def REDUX(
        self, d: Operand, a: Operand, *,
        operation: Literal["AND", "OR", "XOR", "SUM", "MIN", "MAX"] = "AND", signed: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """uniform d = a combined over the running lanes"""
        self._emit(OPS_BY_NAME["REDUX"], {"d": d, "a": a}, {"operation": operation, "signed": signed}, guard, ctl)

    def HMMA(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        shape: Literal[1688, 16816] = 16816, bf16: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """d = a @ b + c across the warp: 16 x 8 float32 results of 16-bit products"""
        self._emit(OPS_BY_NAME["HMMA"], {"d": d, "a": a, "b": b, "c": c}, {"shape": shape, "bf16": bf16}, guard, ctl)

    def NOP(
        self, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """nothing; its control word still counts"""
        self._emit(OPS_BY_NAME["NOP"], {}, {}, guard, ctl)

    def BRA(
        self, target: Operand, *,
        q: Operand | None = None, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """jumps to the target"""
        self._emit(OPS_BY_NAME["BRA"], {"q": q, "target": target}, {}, guard, ctl)

    def EXIT(
        self, *,
        q: Operand | None = None, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """ends the thread"""
        self._emit(OPS_BY_NAME["EXIT"], {"q": q}, {}, guard, ctl)

    def BSSY(
        self, barrier: Operand, target: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """records the running lanes in a barrier; the target is the instruction after its BSYNC"""
        self._emit(OPS_BY_NAME["BSSY"], {"barrier": barrier, "target": target}, {}, guard, ctl)

    def BSYNC(
        self, barrier: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """waits for the lanes that BSSY recorded"""
        self._emit(OPS_BY_NAME["BSYNC"], {"barrier": barrier}, {}, guard, ctl)

    def WARPSYNC(
        self, members: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """waits for the lanes of a mask"""
        self._emit(OPS_BY_NAME["WARPSYNC"], {"members": members}, {}, guard, ctl)

    def WARPSYNC_ALL(
        self, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """waits for the whole warp"""
        self._emit(OPS_BY_NAME["WARPSYNC.ALL"], {}, {}, guard, ctl)

    def BAR(
        self, number: Operand, *,
        threads: Operand | None = None, mode: Literal["SYNC.DEFER_BLOCKING", "SYNC", "ARV"] = "SYNC.DEFER_BLOCKING", guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """arrives at a block's barrier and, unless .ARV, waits for `threads` threads or the whole block"""
        self._emit(OPS_BY_NAME["BAR"], {"number": number, "threads": threads}, {"mode": mode}, guard, ctl)

    def UIADD3(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry: Operand | None = None, carry2: Operand | None = None, carry_in: Operand | None = None, carry_in2: Operand | None = None, x: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """IADD3 on uniform registers"""
        self._emit(OPS_BY_NAME["UIADD3"], {"d": d, "carry": carry, "carry2": carry2, "a": a, "b": b, "c": c, "carry_in": carry_in, "carry_in2": carry_in2}, {"x": x}, guard, ctl)

    def UIMAD(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry_in: Operand | None = None, unsigned: bool = False, x: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """IMAD on uniform registers"""
        self._emit(OPS_BY_NAME["UIMAD"], {"d": d, "a": a, "b": b, "c": c, "carry_in": carry_in}, {"unsigned": unsigned, "x": x}, guard, ctl)

    def UIMAD_WIDE(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        carry: Operand | None = None, unsigned: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """IMAD.WIDE on uniform registers"""
        self._emit(OPS_BY_NAME["UIMAD.WIDE"], {"d": d, "carry": carry, "a": a, "b": b, "c": c}, {"unsigned": unsigned}, guard, ctl)

    def ULEA(
        self, d: Operand, a: Operand, b: Operand, shift: Operand, *,
        carry: Operand | None = None, c: Operand | None = None, carry_in: Operand | None = None, hi: bool = False, x: bool = False, sx32: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """LEA on uniform registers"""
        self._emit(OPS_BY_NAME["ULEA"], {"d": d, "carry": carry, "a": a, "b": b, "c": c, "shift": shift, "carry_in": carry_in}, {"hi": hi, "x": x, "sx32": sx32}, guard, ctl)

    def ULOP3(
        self, d: Operand, a: Operand, b: Operand, c: Operand, table: Operand, *,
        p: Operand | None = None, q: Operand | None = None, pand: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """LOP3 on uniform registers"""
        self._emit(OPS_BY_NAME["ULOP3"], {"p": p, "d": d, "a": a, "b": b, "c": c, "table": table, "q": q}, {"pand": pand}, guard, ctl)

    def USHF(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        direction: Literal["L", "R"], wrap: bool = False, type: Literal["S64", "U64", "S32", "U32"], hi: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """SHF on uniform registers"""
        self._emit(OPS_BY_NAME["USHF"], {"d": d, "a": a, "b": b, "c": c}, {"direction": direction, "wrap": wrap, "type": type, "hi": hi}, guard, ctl)

    def UPRMT(
        self, d: Operand, a: Operand, b: Operand, c: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """PRMT on uniform registers"""
        self._emit(OPS_BY_NAME["UPRMT"], {"d": d, "a": a, "b": b, "c": c}, {}, guard, ctl)

    def USEL(
        self, d: Operand, a: Operand, b: Operand, p: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """SEL on uniform registers"""
        self._emit(OPS_BY_NAME["USEL"], {"d": d, "a": a, "b": b, "p": p}, {}, guard, ctl)

    def UISETP(
        self, p: Operand, a: Operand, b: Operand, *,
        not_p: Operand | None = None, q: Operand | None = None, low: Operand | None = None, cmp: Literal["F", "LT", "EQ", "LE", "GT", "NE", "GE", "T"], unsigned: bool = False, combine: Literal["AND", "OR", "XOR"] = "AND", ex: bool = False, guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """ISETP on uniform registers"""
        self._emit(OPS_BY_NAME["UISETP"], {"p": p, "not_p": not_p, "a": a, "b": b, "q": q, "low": low}, {"cmp": cmp, "unsigned": unsigned, "combine": combine, "ex": ex}, guard, ctl)

    def UMOV(
        self, d: Operand, b: Operand, *,
        guard: Bool | Reg | None = None, ctl: Ctl | None = None,
    ) -> None:
        """MOV on uniform registers"""
        self._emit(OPS_BY_NAME["UMOV"], {"d": d, "b": b}, {}, guard, ctl)
