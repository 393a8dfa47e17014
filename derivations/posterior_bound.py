from page import Page

from symbcpd.ucpd.whole import lemmas

page = Page(__file__, "A bound on the error of every posterior")
page.say("""
    These are the lemmas of `posterior_bound(...).proof`. Those that add one node are the steps of inductions,
    which start from no nodes, with $P = Q = M = 1$ and $L = K = 0$. Sums have any finite length. For a hidden
    node that is not finite they become integrals or series, which the checker has not seen.

    ## One row

    At a state of the parents, a UCPD is the CPD $p$ plus some $s \\ge 0$ from other bumps, whose total $m$ is
    at most the node's [leak](leak_bound.md#the-leak) $l$. Normalised, it is $q = (p + s)/(1 + m)$. Call
    $d = (1 + l) q - p$ its *excess*.
""")
page.lemmas(
    lemmas.NODE,
    "It is not negative:",
    "Its mass is $l$:",
    "If no row's density passes $c$, then $s \\le mc$, as a weighted sum of rows. So $d \\le lc$:",
    "If no entry of a table is under $a$, the excess is at most a multiple of the entry:",
)
page.say("""
    ## The split

    Let $P$ be the joint distribution, $Q$ the unified one, and $1 + L$ the product of $1 + l$ over the nodes.
""")
page.lemmas(
    lemmas.SPLIT,
    "If $P \\le (1 + L) Q$ for some nodes, it holds with one more:",
    "If the later nodes have mass 1 at each value of this one, they have mass 1 together with it:",
    "So $Q$ is a mixture of $P$ and a distribution $R$. Where $L = 0$, it is $P$.",
    """
    Now let $P$ and $R$ be the probabilities of the evidence, and $p$ and $r$ the posteriors of an outcome.
    The unified posterior mixes them at the odds $k$:
    """,
)
page.say("""
    ## The odds, for probable evidence

    Sum out the nodes from the last to the first. At each value of one node, let the later ones give the
    evidence a probability $P \\le M$, with an excess $D \\le LM$. For a hidden node the sum is over its
    values, and $c = 1$. For an observed one it has one term, and $c$ is its largest probability or density.
""")
page.lemmas(
    lemmas.RARE_EVIDENCE,
    "With this node the probability is at most $cM$, as a weighted sum, and the excess is at most",
    "There $a = \\sum p_i \\le c$ and $b = \\sum d_i \\le lc$, so the same holds for the new $L$ and $M$:",
    "In the end the excess is $LR$, so $R \\le M$. That bounds the odds:",
)
page.say("""
    ## The odds, for any evidence

    Where only tables of positive numbers leak, each has $p + d \\le (1 + h) p$ for some $h$, as shown above.
""")
page.lemmas(
    lemmas.ANY_EVIDENCE,
    "With $q = p + d$, and $Q$ for the product of those, such a ratio passes to the joint:",
    "That product is $P + LR$. Summed over the values that agree with the evidence, this gives $k \\le K$:",
)
page.say("## The two limits")
page.lemmas(
    lemmas.LIMITS,
    "With any $K \\ge k$, no posterior probability is off by more than",
    """
    If the outcome and the evidence together are probable enough, either bound on the odds applies to them
    too, and says that $x = kr \\le Kp$. Then the error is at most $K$ times the probability:
    """,
)

if __name__ == "__main__":
    page.save()
